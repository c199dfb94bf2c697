import shutil

import pytest

import usb_acr
from tests.support import TINY, get_run_directory
from tests.training.support import stop_after


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """An uninterrupted run with the settings of `tiny`. Tests must not modify it."""
    return usb_acr.train(TINY, save_dir=tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="session")
def unfinished_run_template(tmp_path_factory):
    with stop_after(5):
        return usb_acr.train(TINY, save_dir=tmp_path_factory.mktemp("unfinished"))


@pytest.fixture
def unfinished_directory(tiny, unfinished_run_template):
    """The run directory of `tiny`, with checkpoints of steps 4 and 5."""
    return shutil.copytree(unfinished_run_template, get_run_directory(tiny))
