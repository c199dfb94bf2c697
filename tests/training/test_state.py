"""Saving and restoring the state of a run."""

import shutil

import pytest

import usb_acr
from tests.support import TINY_CIFAR, build_algorithm, build_loop
from tests.training.support import ONE_STEP, assert_rejected, assert_same_state
from usb_acr import UserError


def test_usb_loader_resumes_with_the_same_state_and_indices(tiny):
    stopped, resumed = (build_loop(tiny, feed="usb", max_minutes=ONE_STEP) for _ in range(2))
    stopped.fit()
    resumed.state.load(stopped.directory.latest_checkpoint)
    assert_same_state(resumed.state.state_dict(), stopped.state.state_dict())

    def list_indices(start):
        return [spec["idx_ulb"].tolist() for spec in resumed.loader.iter_specs(start, 4)]

    assert list_indices(resumed.state.progress.step) == list_indices(0)[1:]


def test_changed_images_are_rejected(tiny, cifar_data_dir, tmp_path):
    settings = {**tiny, **TINY_CIFAR, "data_dir": shutil.copytree(cifar_data_dir, tmp_path / "data")}
    usb_acr.train(settings, max_minutes=ONE_STEP)
    shutil.copy(*sorted((tmp_path / "data/cifar10/test/cat").iterdir())[:2])
    assert_rejected(settings, "images, labels or transforms are not those")


@pytest.mark.parametrize("key", ["balanced.bias", "backbone.blocks.0.2.running_var"])
def test_non_finite_parameter_or_buffer_is_never_saved(tiny, unfinished_directory, key):
    before = (unfinished_directory / "latest_model.pth").read_bytes()
    algorithm = build_algorithm(tiny)
    algorithm.batch_loader.prepare = lambda: algorithm.model.state_dict()[key].fill_(float("nan"))
    with pytest.raises(UserError, match="no longer finite"):
        algorithm.train()
    assert (unfinished_directory / "latest_model.pth").read_bytes() == before
