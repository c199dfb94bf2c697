import pytest
from PIL import Image

import usb_acr
from tests.support import TINY
from usb_acr.settings.registry import DATASETS
from usb_acr.settings.resolve import resolve_settings


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """A finished run that is well above chance. Tests must not change its directory."""
    schedule = {"num_train_iter": 60, "num_eval_iter": 60, "precision": "fp32", "horizontal_flip": False}
    return usb_acr.train(TINY, **schedule, save_dir=tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="session")
def digits_test_set():
    """The images [500, 8, 8, 3] that `digits_run` was evaluated on, and their labels."""
    return DATASETS["digits"].load_eval_set(resolve_settings(TINY))


@pytest.fixture
def image_files(digits_test_set, tmp_path):
    """The first 40 test images, as files in one directory."""
    (tmp_path / "images").mkdir()
    paths = [tmp_path / "images" / f"{index:02}.png" for index in range(40)]
    for path, image in zip(paths, digits_test_set[0], strict=False):
        Image.fromarray(image).save(path)
    return paths
