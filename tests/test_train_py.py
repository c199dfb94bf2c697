"""USB's real train.py. Set USB_CHECKOUT to a checkout of USB, or to several joined by colons."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import usb_acr
from tests.cli.support import run_command
from tests.support import (
    ROOT,
    TINY_CIFAR,
    get_run_directory,
    load_latest,
    read_python_examples,
    snapshot_files,
    write_config,
)
from usb_acr.settings.resolve import resolve_settings
from usb_acr.train_py import take_over_if_acr

PATCHES = sorted((ROOT / "patches").glob("*.patch"))


@pytest.fixture(scope="module", params=os.environ.get("USB_CHECKOUT", "").split(os.pathsep))
def checkout(request, tmp_path_factory):
    """A patched copy of the checkout."""
    if not request.param:
        pytest.skip("USB_CHECKOUT does not name a checkout of microsoft/Semi-supervised-learning")
    source, copy = Path(request.param).resolve(), tmp_path_factory.mktemp("usb")
    shutil.copytree(source / "semilearn", copy / "semilearn")
    for script in "train.py", "eval.py":
        shutil.copy(source / script, copy)
    (copy / "config").symlink_to(source / "config")
    if "usb_acr" not in (copy / "train.py").read_text():
        subprocess.run(["git", "apply", "--unidiff-zero", *PATCHES], cwd=copy, check=True)
    return copy


def run_python(checkout, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=checkout, capture_output=True, text=True)


def call_take_over(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
    take_over_if_acr()


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["device", "usb"])
def test_train_py_trains_acr_and_preserves_the_finished_run(checkout, cifar_data_dir, feed):
    settings = {**TINY_CIFAR, "data_dir": cifar_data_dir, "lb_imb_ratio": 5, "batch_size": 4, "num_train_iter": 3}
    flags = [f"--{key}={value}" for key, value in {**settings, "feed": feed, "save_name": feed}.items()]
    command, save_dir = ("train.py", "--c", "config/acr_cifar10.yaml", *flags), checkout / "saved_models"
    process = run_python(checkout, *command)
    assert process.returncode == 0 and "Warning" not in process.stderr, process.stderr
    snapshot = snapshot_files(save_dir)
    assert load_latest(save_dir / feed)["it"] == 3
    assert "already finished" in run_python(checkout, *command).stdout and snapshot_files(save_dir) == snapshot


@pytest.mark.slow
def test_train_py_still_parses_the_config_of_a_usb_algorithm(checkout, tmp_path):
    config = write_config(tmp_path / "abc.yaml", {"imb_algorithm": "abc", "lr": 5e-5})
    script = "import usb_acr, semilearn, train; args = train.get_config(); print(args.lr, args.abc_p_cutoff)"
    assert run_python(checkout, "-c", script, "--c", config).stdout.split() == ["5e-05", "0.95"]


@pytest.mark.slow
def test_documented_tutorial_trains_on_the_checkout(checkout):
    (tutorial,) = (example for example in read_python_examples() if "Trainer" in example)
    process = run_python(checkout, "-c", f"{tutorial}import semilearn; print(semilearn.__file__)")
    assert process.returncode == 0 and str(checkout) in process.stdout, process.stderr


@pytest.mark.slow
def test_usb_imbalanced_fixmatch_configs_are_accepted(checkout):
    configs = list(checkout.glob("config/classic_cv_imb/fixmatch*/*.yaml"))
    assert configs
    for config in configs:
        assert resolve_settings(config, {"imb_algorithm": "acr"}).optim.uratio == 2


@pytest.mark.slow
def test_train_py_accepts_a_plugin(checkout):
    flags = "--imb_algorithm", "smooth_acr", "--smoothing", 0.3, "--num_train_iter", 2, "--save_name", "smooth"
    process = run_python(checkout, "train.py", "--c", "acr_digits", "--plugin", ROOT / "examples/smooth_acr.py", *flags)
    assert "smooth_acr on digits" in process.stdout, process.stderr


@pytest.mark.slow
def test_eval_py_evaluates_exported_weights(checkout, tiny, tmp_path):
    assert run_python(checkout, "eval.py", "--help").returncode == 0
    run = usb_acr.train(tiny, num_train_iter=100, num_eval_iter=100, precision="fp32")
    run_command("export", run.path, "--out", tmp_path / "model.onnx")
    flags = "--net", "small_convnet", "--dataset", "digits"  # the weights hold their img_size
    process = run_python(checkout, "eval.py", "--load_path", tmp_path / "model.pth", *flags)
    assert f"Test Accuracy: {run.results['accuracy']}" in process.stdout, process.stderr


def test_documented_usb_configs_exist(checkout):
    names = re.findall(r"config/classic_cv_imb/\S+\.yaml", (ROOT / "docs/usb.md").read_text(encoding="utf-8"))
    assert names
    assert all(resolve_settings(checkout / name, {"imb_algorithm": "acr"}).method.name == "acr" for name in names)


@pytest.mark.parametrize("patch", PATCHES, ids=lambda path: path.stem)
def test_patch_only_inserts_lines(patch):
    assert {line[0] for line in patch.read_text().split("@@\n", 1)[1].splitlines()} <= {"+", "@"}


def test_misspelled_imb_algorithm_key_is_rejected(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit, match="2"):
        call_take_over(monkeypatch, "--c", write_config(tmp_path / "a.yaml", {"imb_algoritm": "acr"}))
    assert "Did you mean imb_algorithm" in capsys.readouterr().err


def test_usb_algorithm_is_rejected_only_in_an_acr_run_directory(tiny, tmp_path, monkeypatch, capsys):
    config = write_config(tmp_path / "a.yaml", {**tiny, "a_list": [1, 2]})
    call_take_over(monkeypatch, "--c", config)
    usb_acr.train(tiny, max_minutes=1e-9)
    with pytest.raises(SystemExit, match="2"):
        call_take_over(monkeypatch, "--c", config)
    assert f"{get_run_directory(tiny)} holds an ACR run" in capsys.readouterr().err
