"""Weak and strong views, and the two policies."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from semilearn.datasets.augmentation.randaugment import augment_list

from tests.data.support import to_channels_first
from usb_acr.data.augmentation.augmenter import RANDOM_VALUE_COUNT, Augmenter
from usb_acr.data.augmentation.operations import Op
from usb_acr.io.view_spec import ViewSpec


def build_augmenter(size=32, policy="paper", flip=True):
    return Augmenter(ViewSpec(size, (0.5, 0.4, 0.3), (0.2, 0.25, 0.3), size // 8, flip, policy))


def test_images_in_a_batch_are_augmented_independently():
    images, random = torch.randint(256, (40, 3, 32, 32), dtype=torch.uint8), torch.rand(40, RANDOM_VALUE_COUNT)
    augmenter = build_augmenter(policy="usb")
    expected = [augmenter.apply_strong(image[None], row[None]) for image, row in zip(images, random, strict=True)]
    assert torch.equal(augmenter.apply_strong(images, random), torch.cat(expected))


@pytest.mark.parametrize("flip", [True, False])
def test_weak_views_are_all_crops_of_the_reflect_padded_image(flip):
    image = np.random.default_rng(0).integers(0, 256, (3, 16, 16), dtype=np.uint8)
    padded = np.pad(image, [(0, 0), (2, 2), (2, 2)], "reflect")
    crops = [padded[:, y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    crops += [crop[..., ::-1] for crop in crops if flip]
    images, random = torch.from_numpy(image).expand(999, -1, -1, -1), torch.rand(999, RANDOM_VALUE_COUNT)
    views = build_augmenter(16, flip=flip).apply_weak(images, random)
    assert {view.tobytes() for view in views.numpy()} == {crop.tobytes() for crop in crops}


@pytest.mark.parametrize(("center", "corner"), [(0.0, 0), (0.2, 0), (0.5, 8), (0.99, 23)])
def test_paper_cutout_is_17_pixels_shifted_inward_or_clipped(center, corner):
    image, random = Image.new("RGB", (32, 32), (200, 10, 255)), torch.full((1, RANDOM_VALUE_COUNT), center)
    actual = build_augmenter().apply_cutout(to_channels_first(np.array(image)[None]), random)
    ImageDraw.Draw(image).rectangle((corner, corner, corner + 16, corner + 16), (127, 127, 127))
    assert torch.equal(actual, to_channels_first(np.array(image)[None]))


def test_paper_policy_has_the_paper_frequencies_and_magnitudes():
    ops, magnitudes = build_augmenter().sample_operations(torch.rand(20_000, RANDOM_VALUE_COUNT))
    assert ops.shape[1] == 2
    assert (ops.flatten().bincount() / ops.numel()).tolist() == pytest.approx([15 / 28] + [1 / 28] * 13, abs=0.01)
    assert set(magnitudes[ops == Op.ROTATE].tolist()) == set(range(-27, 28, 3)) - {0}
    assert set(magnitudes[ops == Op.POSTERIZE].tolist()) == {4, 5, 6, 7}
    assert set(magnitudes[ops == Op.TRANSLATE_X].tolist()) == set(range(-8, 9))
    assert set(magnitudes[ops == Op.SOLARIZE].tolist()) == {231, 205, 180, 154, 128, 103, 77, 52, 26}


def test_usb_policy_has_the_ranges_of_usb_randaugment():
    ops, magnitudes = build_augmenter(policy="usb").sample_operations(torch.rand(20_000, RANDOM_VALUE_COUNT))
    assert ops.shape[1] == 3
    for function, low, high in augment_list():
        (op,) = (op for op in Op if op.name.replace("_", "") == function.__name__.upper())
        assert (ops == op).float().mean() == pytest.approx(1 / 14, abs=0.01)
        if op > Op.EQUALIZE:
            sampled = magnitudes[ops == op] / (32 if op.name.startswith("TRANSLATE") else 1)
            assert [sampled.min(), sampled.max()] == pytest.approx([low, high], abs=(high - low) / 100)


@pytest.mark.parametrize("policy", ["paper", "usb"])
@pytest.mark.parametrize("size", [1, 2, 3, 8, 17, 32, 97])
def test_views_keep_shape_and_dtype_and_normalize_at_any_size(size, policy):
    images, random = torch.randint(256, (30, 3, size, size), dtype=torch.uint8), torch.rand(30, RANDOM_VALUE_COUNT)
    random[0], random[1] = 0, 1 - 2**-24
    augmenter = build_augmenter(size, policy)
    strong = augmenter.apply_strong(augmenter.apply_weak(images, random), random)
    assert (strong.shape, strong.dtype) == (images.shape, torch.uint8)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (augmenter.spec.mean, augmenter.spec.std))
    torch.testing.assert_close(augmenter.normalize(strong), (strong / 255 - mean) / std)
