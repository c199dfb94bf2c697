import numpy as np
import pytest
from PIL import Image

import usb_acr
from tests.labeling.support import build_overrides, create_data_dir


@pytest.fixture
def data_dir(tmp_path):
    return create_data_dir(tmp_path / "my_images")


@pytest.fixture
def overrides(data_dir, weights):
    return build_overrides(data_dir, weights)


@pytest.fixture
def outlier_dir(tmp_path):
    """Stripes, which no class of `data_dir` has."""
    (directory := tmp_path / "outliers").mkdir()
    random = np.random.default_rng(0)
    for i in range(10):
        stripes = np.arange(32)[:, None, None] // 4 % 2 * 235 + random.integers(0, 20, (32, 32, 3))
        Image.fromarray(np.uint8(stripes)).save(directory / f"{i}.png")
    return directory


@pytest.fixture(scope="session")
def shared_data_dir(tmp_path_factory):
    """Equal to `data_dir`. Tests must modify neither it nor the two runs on it."""
    return create_data_dir(tmp_path_factory.mktemp("shared") / "my_images")


@pytest.fixture(scope="session")
def cross_validated_run(shared_data_dir, weights):
    return usb_acr.train("acr_folder", **build_overrides(shared_data_dir, weights))


@pytest.fixture(scope="session")
def held_out_run(shared_data_dir, weights):
    return usb_acr.train("acr_folder", **build_overrides(shared_data_dir, weights), val_share=0.2, save_name="held_out")
