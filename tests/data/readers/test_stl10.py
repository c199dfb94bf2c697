"""STL-10, from small files in its binary format."""

import os

import numpy as np
import pytest
from torchvision.datasets import STL10

import usb_acr
from tests.data.support import MINIMAL_RUN, load_dataset
from tests.support import make_random_images
from usb_acr import UserError


@pytest.fixture
def stl10(tmp_path):
    """Overrides of acr_stl10 for a data_dir with 50 training, 20 test and 30 unlabeled images."""
    (directory := tmp_path / "stl10" / "stl10_binary").mkdir(parents=True)
    for part, count in ("train", 50), ("test", 20), ("unlabeled", 30):
        make_random_images(count, 96, seed=count).tofile(directory / f"{part}_X.bin")
        if part != "unlabeled":
            (np.arange(count, dtype=np.uint8) % 10 + 1).tofile(directory / f"{part}_y.bin")
    return {"data_dir": tmp_path, "num_labels": 4, "lb_imb_ratio": 2}


def test_images_and_labels_match_torchvision(stl10, monkeypatch):
    monkeypatch.setattr(STL10, "_check_integrity", lambda _: True)
    info, images, _ = load_dataset("acr_stl10", **stl10, img_size=96)
    train, unlabeled, test = (STL10(stl10["data_dir"] / "stl10", split) for split in ("train", "unlabeled", "test"))
    indices = info.source_indices[: len(info.labels)]
    assert np.array_equal(images.transpose(0, 3, 1, 2), np.concatenate([train.data[indices], unlabeled.data]))
    assert np.array_equal(info.labels, train.labels[indices]) and np.array_equal(info.hidden_labels, unlabeled.labels)
    assert np.array_equal(info.eval_labels, test.labels) and info.unlabeled_start == len(info.labels)


def test_usb_unlabeled_set_includes_the_training_images(stl10):
    info = load_dataset("acr_stl10", **stl10, stl10_pool="usb").info
    assert sorted(info.source_indices[info.unlabeled_start :]) == list(range(80))


@pytest.mark.parametrize("feed", ["device", "usb"])
def test_training_needs_no_hidden_labels(stl10, feed, tmp_path):
    overrides = {"net": "small_convnet", "save_dir": tmp_path, "feed": feed, "num_workers": 0}
    run = usb_acr.train("acr_stl10", **stl10, **MINIMAL_RUN, **overrides)
    assert run.results["unlabeled_counts"] is None and "pseudo_label_recall" not in run.results
    assert usb_acr.load(run).evaluate()["accuracy"] == run.results["accuracy"]


def test_file_truncated_within_an_image_is_rejected(stl10):
    os.truncate(stl10["data_dir"] / "stl10/stl10_binary/unlabeled_X.bin", 99_999)
    with pytest.raises(UserError, match=r"unlabeled_X\.bin is truncated"):
        load_dataset("acr_stl10", **stl10)


def test_file_truncated_between_images_is_rejected(stl10, monkeypatch):
    monkeypatch.setattr("usb_acr.data.readers.stl10.SIZES", {"train": 50, "test": 20, "unlabeled": 31})
    with pytest.raises(UserError, match=r"unlabeled_X\.bin is truncated at 30 images"):
        load_dataset("acr_stl10", **stl10)
