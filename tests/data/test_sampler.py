"""The order of the images."""

import numpy as np
import pytest

from usb_acr.data.sampler import IndexSampler, RandomStream


@pytest.mark.parametrize(("image_count", "batch_size"), [(10, 4), (3, 8), (16, 4)])
def test_indices_are_seeded_permutations_with_random_access(image_count, batch_size):
    sampler, reseeded = (IndexSampler(image_count, batch_size, seed, RandomStream.LABELED) for seed in (0, 1))
    epochs = sampler.get_indices(0, 5 * image_count).reshape(-1, image_count)
    assert (np.sort(epochs) == np.arange(image_count)).all() and len(np.unique(epochs, axis=0)) > 1
    assert np.array_equal(sampler.get_indices(7, 3), sampler.get_indices(0, 10)[7:])
    assert not np.array_equal(sampler.get_indices(0, 9), reseeded.get_indices(0, 9))
