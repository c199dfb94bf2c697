"""The shipped configs, and the parsing of config files."""

import shutil

import pytest

from tests.settings.support import resolve_text, resolve_values
from tests.support import ROOT
from usb_acr import UserError
from usb_acr.settings.config_files import SHIPPED_CONFIGS, read_config
from usb_acr.settings.resolve import resolve_settings

# The others need usb_acr.labeling, and are tested with it.
BENCHMARK_CONFIGS = [name for name in SHIPPED_CONFIGS if read_config(name).values["dataset"] != "folder"]


def test_every_file_in_the_config_directory_is_shipped():
    assert set(SHIPPED_CONFIGS) == {path.stem for path in (ROOT / "config").iterdir()}


@pytest.mark.parametrize("name", BENCHMARK_CONFIGS)
def test_shipped_config_is_valid_and_names_the_run(name):
    assert resolve_values(name).save_name == name


@pytest.mark.parametrize("overrides", [{}, {"acr_estimator": "em"}], ids=["default", "em"])
@pytest.mark.parametrize("name", BENCHMARK_CONFIGS)
def test_copy_of_shipped_config_resolves_to_the_same_settings(name, overrides, tmp_path):
    copy = shutil.copyfile(SHIPPED_CONFIGS[name], tmp_path / "copy.yaml")
    expected = resolve_settings(name, overrides).to_dict() | {"save_name": "copy"}
    assert resolve_settings(copy, overrides).to_dict() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_scalars_are_parsed_by_setting_type_in_any_encoding(tmp_path, encoding, newline):
    lines = ["lr: 5e-4", "num_train_iter: 1e5", "num_labels: 1_000", "gpu: None", "ulb_profile:", "seed: 010"]
    lines += ["use_aim: True  # é", "use_wandb: true", "horizontal_flip: no", "save_name: 007"]
    expected = {"lr": 5e-4, "num_train_iter": 100_000, "num_labels": 1000, "gpu": None, "ulb_profile": None}
    expected |= {"seed": 10, "use_aim": True, "use_wandb": True, "horizontal_flip": False, "save_name": "007"}
    assert vars(resolve_text(tmp_path, newline.join(lines).encode(encoding))).items() >= expected.items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\n\tlr: 1", "line 2"),
        ("seed: 1\nlr:0.1\nnet: wrn_28_2", "line 2"),
        ("lr: 0.1\nlr: 0.2", "line 2: lr is already set"),
        ("lr: [1, 2]", "line 1: a setting takes one plain value"),
        ("lr: !!python/name:os.system ''", "line 1: a setting takes one plain value"),
        (b"seed: 1\n# caf\xe9\n", "line 2: this is not UTF-8"),
        ("", "no settings found"),
        pytest.param("#" * 2**21, "too large", id="oversized"),
        pytest.param("lr: " + "[\n" * 5000, "nested too deeply", id="nested"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        resolve_text(tmp_path, content)
