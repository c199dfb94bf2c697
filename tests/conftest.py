import os
import sys
from unittest.mock import patch

import pytest
import timm
import torch
from PIL import Image

from tests.support import CIFAR_CLASSES, ROOT, TINY, make_random_images
from usb_acr.report.page import write_page
from usb_acr.usb.startup import import_semilearn

import_semilearn()  # before any test module imports from usb_acr.usb


def pytest_addoption(parser):
    parser.addoption("--without-labeling", action="store_true", help="Test as if usb_acr/labeling were deleted.")


def pytest_ignore_collect(collection_path, config):
    return True if config.option.without_labeling and collection_path == ROOT / "tests/labeling" else None


def pytest_configure(config):
    """Each xdist worker has one core. The thread count also changes rounding, so subprocesses inherit it."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if config.option.without_labeling:
        sys.modules["usb_acr.labeling"] = None


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def isolate_cache(tmp_path_factory):
    """So that no test reads or fills the user's feature cache."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("USB_ACR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.delenv("USB_ACR_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def page_writer():
    """A run's page takes longer than a tiny run, so only the tests that use `with_pages` get them."""
    with patch("usb_acr.report.page.write_page") as writer:
        yield writer


@pytest.fixture
def with_pages(page_writer, monkeypatch):
    monkeypatch.setattr(page_writer, "side_effect", write_page)


@pytest.fixture
def tiny(tmp_path):
    """Settings for a run of a fraction of a second."""
    return {**TINY, "save_dir": str(tmp_path / "runs"), "save_name": "run"}


@pytest.fixture(scope="session")
def cifar_data_dir(tmp_path_factory):
    """A data_dir with CIFAR-10's class directories, with 30 training and 3 test images in each."""
    data_dir = tmp_path_factory.mktemp("data")
    for part, count in ("train", 30), ("test", 3):
        for label, name in enumerate(CIFAR_CLASSES):
            (directory := data_dir / "cifar10" / part / name).mkdir(parents=True)
            for i, image in enumerate(make_random_images(count, seed=[label, count])):
                Image.fromarray(image).save(directory / f"{i:02}.png")
    return data_dir


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A local file of weights for timm/test_vit, which has a fixed input size."""
    path = tmp_path_factory.mktemp("weights") / "vit.pth"
    torch.manual_seed(1)
    torch.save(timm.create_model("test_vit").state_dict(), path)
    return str(path)
