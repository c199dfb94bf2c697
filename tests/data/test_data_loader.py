"""The batches of the device data loader."""

from unittest.mock import patch

import pytest
import torch

from tests.data.support import load_dataset
from tests.support import TINY, build_algorithm
from usb_acr.data.data_loader import DeviceDataLoader
from usb_acr.data.sampler import BatchConfig, Shard


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(TINY)


def build_batches(dataset, start, stop, rank=0, world_size=1, **options):
    config = BatchConfig(4, 8, 16, 0, Shard(rank, world_size), **options)
    loader = DeviceDataLoader(dataset, config, torch.device("cpu"))
    return [loader.build_batch(spec) for spec in loader.iter_specs(start, stop)]


def test_batch_is_independent_of_start_step_and_world_size(dataset):
    expected = build_batches(dataset, 0, 70)[61:]
    torch.testing.assert_close(build_batches(dataset, 61, 70), expected, atol=0, rtol=0)
    shards = zip(*(build_batches(dataset, 61, 70, rank, 2) for rank in range(2)), strict=True)
    concatenated = [{key: torch.cat([first[key], second[key]]) for key in first} for first, second in shards]
    torch.testing.assert_close(concatenated, expected, atol=0, rtol=0)


@pytest.mark.parametrize("strong_views", [0, 1, 2])
def test_prefetched_views_equal_per_step_views(dataset, strong_views, monkeypatch):
    monkeypatch.setattr("usb_acr.data.data_loader.PREFETCHED_PIXELS", 5 * 28 * 8**2)
    options = {"rank": 1, "world_size": 2, "strong_views": strong_views}
    expected = build_batches(dataset, 50, 80, **options)
    with patch.object(
        DeviceDataLoader, "augment_rows", autospec=True, side_effect=DeviceDataLoader.augment_rows
    ) as spy:
        prefetched = build_batches(dataset, 50, 80, prefetches_views=True, **options)
    torch.testing.assert_close(prefetched, expected, atol=0, rtol=0)
    assert spy.call_count <= 4 and prefetched[0]["x_lb"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("feed", ["device", "usb"])
@pytest.mark.parametrize("includes_labeled", [True, False])
def test_batch_aligns_views_labels_and_indices(feed, includes_labeled):
    overrides = {"include_lb_to_ulb": includes_labeled, "crop_ratio": 1, "horizontal_flip": False, "uratio": 2}
    algorithm = build_algorithm(TINY, feed=feed, **overrides)
    batch = algorithm.batch_loader.build_batch(next(algorithm.batch_loader.iter_specs(0, 1)))
    labeled, unlabeled = algorithm.dataset_dict["train_lb"], algorithm.dataset_dict["train_ulb"]
    torch.testing.assert_close(batch["x_ulb_w"], torch.stack([unlabeled[i]["x_ulb_w"] for i in batch["idx_ulb"]]))
    labeled_images = torch.stack([item["x_lb"] for item in labeled])
    nearest = torch.cdist(batch["x_lb"].flatten(1), labeled_images.flatten(1)).argmin(1)
    assert batch["y_lb"].tolist() == labeled.targets[nearest].tolist()
    assert batch["x_ulb_s_0"].shape == (16, 3, 8, 8) and not torch.equal(batch["x_ulb_s_0"], batch["x_ulb_s_1"])
    assert algorithm.acr.is_unlabeled.tolist() == [False] * 118 * includes_labeled + [True] * 364
