"""The settings of the shipped configs for custom datasets."""

import shutil

import pytest

from usb_acr.settings.config_files import SHIPPED_CONFIGS, read_config
from usb_acr.settings.resolve import resolve_settings

CUSTOM_CONFIGS = [name for name in SHIPPED_CONFIGS if read_config(name).values["dataset"] == "folder"]


@pytest.mark.parametrize("name", CUSTOM_CONFIGS)
def test_shipped_config_is_valid_and_names_the_run(name):
    assert resolve_settings(name).run.save_name == name


@pytest.mark.parametrize("overrides", [{}, {"acr_estimator": "em"}], ids=["default", "em"])
@pytest.mark.parametrize("name", CUSTOM_CONFIGS)
def test_copy_of_shipped_config_resolves_to_the_same_settings(name, overrides, tmp_path):
    copy = shutil.copyfile(SHIPPED_CONFIGS[name], tmp_path / "copy.yaml")
    expected = resolve_settings(name, overrides).to_dict() | {"save_name": "copy"}
    assert resolve_settings(copy, overrides).to_dict() == expected


@pytest.mark.parametrize("estimator", ["auto", "em"])
def test_acr_folder_has_its_stated_schedule_with_any_estimator(estimator):
    optim = resolve_settings("acr_folder", {"acr_estimator": estimator}).optim
    assert (optim.steps, optim.lr, optim.batch_size) == (300, 0.1, 256)
