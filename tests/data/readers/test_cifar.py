"""CIFAR-10, from small files in the formats of the archive and of class directories."""

import pickle
import shutil
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image
from semilearn import get_dataset
from torchvision.datasets import cifar

from tests.data.support import load_dataset
from tests.support import CIFAR_CLASSES, TINY, TINY_CIFAR, build_algorithm, make_random_images
from usb_acr import UserError


@pytest.fixture
def archive_data_dir(tmp_path, monkeypatch):
    """A data_dir with a small CIFAR-10 in the format of torchvision's download."""
    (directory := tmp_path / "cifar10" / cifar.CIFAR10.base_folder).mkdir(parents=True)
    for seed, (name, _) in enumerate(cifar.CIFAR10.train_list + cifar.CIFAR10.test_list):
        batch = {"data": make_random_images(60, seed=seed).reshape(60, -1), "labels": list(range(10)) * 6}
        (directory / name).write_bytes(pickle.dumps(batch))
    (directory / "batches.meta").write_bytes(pickle.dumps({"label_names": CIFAR_CLASSES}))
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    return tmp_path


def test_archive_takes_precedence_and_matches_usb(archive_data_dir, cifar_data_dir, monkeypatch):
    shutil.copytree(cifar_data_dir, archive_data_dir, dirs_exist_ok=True)
    algorithm = build_algorithm(TINY, **TINY_CIFAR, data_dir=archive_data_dir, seed=3, include_lb_to_ulb=False)
    monkeypatch.setattr("semilearn.datasets.utils.base_dir", str(archive_data_dir))
    np.random.seed(3)
    expected = get_dataset(algorithm.args, "fixmatch", "cifar10", 10, 10, archive_data_dir, False)
    info = algorithm.source.info
    for name, labels in ("train_lb", info.labels), ("train_ulb", info.hidden_labels), ("eval", info.eval_labels):
        assert np.array_equal(algorithm.dataset_dict[name].data, expected[name].data)
        assert np.array_equal(labels, expected[name].targets)
    images, _ = next(algorithm.batch_loader.iter_eval_batches())
    torch.testing.assert_close(images[0], expected["eval"][0]["x_lb"])


def test_class_directories_determine_the_labels(cifar_data_dir):
    info, images, _ = load_dataset(TINY, **TINY_CIFAR, data_dir=cifar_data_dir, include_lb_to_ulb=True)
    assert info.classes == CIFAR_CLASSES
    for image, label, index in zip(images, info.hidden_labels, info.source_indices, strict=True):
        path = cifar_data_dir / "cifar10" / "train" / CIFAR_CLASSES[label] / f"{index % 30:02}.png"
        assert np.array_equal(image, Image.open(path))


def test_download_error_has_the_cause_and_a_hint(tmp_path, monkeypatch):
    def fail_download(*_, **__):
        raise URLError("no route to host")

    monkeypatch.setattr(cifar, "download_and_extract_archive", fail_download)
    with pytest.raises(UserError, match=r"download failed.*no route to host.*data_dir"):
        load_dataset(TINY, **TINY_CIFAR, data_dir=tmp_path)
