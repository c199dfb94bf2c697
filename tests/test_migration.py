"""Benchmark runs and configs of earlier releases.

Those releases wrote the fixtures, with most channels zero so that they compress well. Never regenerate them.
"""

import json
import lzma
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
import yaml

import usb_acr
from tests.cli.support import run_command, run_failing_command
from tests.inference.support import normalize_images, read_onnx_metadata, run_onnx, run_usb_weights
from tests.support import (
    ROOT,
    TINY,
    TINY_CIFAR,
    extract_fixture,
    load_latest,
    make_random_images,
    read_metrics,
    write_config,
)
from usb_acr import UserError
from usb_acr.migration import FORMAT_VERSION
from usb_acr.settings.registry import DATASETS, parse_settings
from usb_acr.settings.resolve import resolve_settings

FIXTURES = ROOT / "tests" / "fixtures"
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
INPUTS = [RAMP, RAMP.T.copy(), 255 - RAMP]  # format_1_runs has the probabilities of only the first
# The archive and format of each run. All are on digits, and stopped halfway.
STORED_RUNS = {
    "frozen": ("format_1_runs", 1),  # ACR with em on a frozen timm net
    "rival": ("format_1_runs", 1),  # daso+abc
    "long_warmup": ("unreachable_settings", 1),  # acr_warmup_steps above num_train_iter
    "format_2_digits": ("format_3_runs", 2),  # see `convert_to_format_2`
    "long_period": ("unreachable_settings", 3),  # simpro_period above num_train_iter
    "unfinished_digits": ("format_3_runs", 3),
}
LEGACY_KEYS = {"legacy_reading": False, "legacy_scoring": True}


class StoredRun(NamedTuple):
    path: Path
    expected: dict[str, Any]


def convert_to_format_2(path, reference):
    """Format 2 has fixtures only on custom images, so this reduces a digits run to the keys of `reference`."""
    saved, template = load_latest(path), load_latest(reference)
    settings = {key: saved["settings"][key] for key in template["settings"]}
    checkpoint = {key: saved[key] for key in template} | {"settings": settings, "format_version": 2}
    for name in "latest_model.pth", "model_best.pth":
        torch.save(checkpoint, path / name)
    header = (reference / "config.yaml").read_text().partition("\n")[0]
    (path / "config.yaml").write_text(f"{header}\n{yaml.safe_dump(settings)}")


@pytest.fixture(scope="session")
def archives(tmp_path_factory):
    """The directory of each extracted archive, and its expected values."""
    names = "format_1_runs", "format_2_finished", "format_3_runs", "unreachable_settings"
    return {name: (directory := tmp_path_factory.mktemp(name), extract_fixture(name, directory)) for name in names}


@pytest.fixture(params=STORED_RUNS)
def stored_run(request, archives, tmp_path):
    """A copy that the test may change."""
    archive, version = STORED_RUNS[request.param]
    (directory, expected), name = archives[archive], "unfinished_digits" if version == 2 else request.param
    path = shutil.copytree(directory / name, tmp_path / name)
    if version == 2:
        convert_to_format_2(path, archives["format_2_finished"][0] / "acr_folder")
    assert load_latest(path)["format_version"] == version
    return StoredRun(path, expected[name])


@pytest.fixture
def format_1_checkpoint(tmp_path):
    """Step 6 of 12, without its run directory."""
    (path := tmp_path / "format_1.pth").write_bytes(lzma.decompress((FIXTURES / "format_1.pth.xz").read_bytes()))
    return path


def assert_probabilities(run, expected, tolerance):
    expected = np.atleast_2d(expected)
    np.testing.assert_allclose(usb_acr.load(run).probabilities(INPUTS[: len(expected)]), expected, 0, tolerance)


def test_stored_run_predicts_and_evaluates_as_its_release_did(stored_run):
    assert_probabilities(stored_run.path, stored_run.expected["probabilities"], 1e-5)
    model = usb_acr.load(stored_run.path)
    metrics, (images, labels) = model.evaluate(), DATASETS["digits"].load_eval_set(model.settings)
    assert metrics["accuracy"] == np.mean(model.probabilities(images).argmax(1) == labels)
    for key, value in stored_run.expected.get("evaluate", {}).items():  # which format_1_runs lacks
        assert metrics[key] == pytest.approx(value), key


@pytest.mark.slow
def test_stored_run_exports(stored_run, tmp_path):
    run_command("export", stored_run.path, "--out", tmp_path / "model.onnx")
    model, metadata = usb_acr.load(stored_run.path), read_onnx_metadata(tmp_path / "model.onnx")
    images = make_random_images(3, metadata["img_size"])
    inputs, expected = normalize_images(images, metadata), model.probabilities(images)
    if not model.settings.net.freeze_backbone:
        logits = run_usb_weights(tmp_path / "model.pth", model.settings.net.name, inputs)
        np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-4)
    np.testing.assert_allclose(run_onnx(tmp_path / "model.onnx", inputs).softmax(1), expected, atol=1e-4)


@pytest.mark.usefixtures("with_pages")
def test_stored_run_is_reported(stored_run, tmp_path):
    run_command("report", stored_run.path, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<bdi>{stored_run.path.name}</bdi>" in page and "is unfinished" in page and "Accuracy over time" in page


@pytest.mark.slow
def test_stored_run_resumes_from_its_config(stored_run, weights, tmp_path):
    stored = load_latest(stored_run.path)["settings"]
    # The checkpoint holds the frozen weights, so any file of the right shapes can build the net.
    pretrain_path = weights if stored["freeze_backbone"] else None
    run = usb_acr.train(stored_run.path / "config.yaml", save_dir=tmp_path, pretrain_path=pretrain_path)
    logged_steps = range(stored["num_log_iter"], stored["num_train_iter"] + 1, stored["num_log_iter"])
    assert run.path == stored_run.path and [line["step"] for line in read_metrics(run)] == list(logged_steps)
    assert_probabilities(run, stored_run.expected["continued"], 1e-4)
    assert load_latest(run)["format_version"] == FORMAT_VERSION
    assert "legacy" not in (run.path / "config.yaml").read_text()
    if expected := stored_run.expected.get("continued_results"):
        assert run.results.keys() >= expected.keys()
        assert run.results["accuracy"] == pytest.approx(expected["accuracy"], abs=0.01)


@pytest.mark.parametrize("stored_run", ["format_2_digits", "unfinished_digits"], indirect=True)
def test_stored_run_resumes_with_its_original_arguments(stored_run, tmp_path):
    location = {"save_dir": tmp_path, "save_name": stored_run.path.name}
    run = usb_acr.train(stored_run.expected["config"], **stored_run.expected["flags"], **location, max_minutes=1e-9)
    assert load_latest(run)["it"] == stored_run.expected["step"] + 1


def test_format_1_checkpoint_predicts_and_resumes_through_load_path(format_1_checkpoint, tmp_path):
    saved = torch.load(format_1_checkpoint, weights_only=True)
    expected = json.loads((FIXTURES / "format_1.json").read_text())
    assert saved["format_version"] == 1
    assert_probabilities(format_1_checkpoint, expected["probabilities"], 1e-4)
    run = usb_acr.train(saved["settings"], save_dir=tmp_path, load_path=format_1_checkpoint)
    assert run.results["steps"] == 12 and run.results["tau"] == pytest.approx(expected["tau"], abs=1e-3)
    assert_probabilities(run, expected["continued"], 1e-3)


def test_every_format_1_key_is_still_a_setting(format_1_checkpoint):
    """A removed key would be read as a plugin's option, and a renamed setting would take its default."""
    stored = torch.load(format_1_checkpoint, weights_only=True)["settings"]
    settings = parse_settings(stored)
    assert not settings.plugin_options and settings.to_dict().items() >= stored.items()


def test_later_format_is_rejected(tiny):
    run = usb_acr.train(tiny, max_minutes=1e-9)
    torch.save(load_latest(run) | {"format_version": FORMAT_VERSION + 1}, run.path / "latest_model.pth")
    for call in lambda: usb_acr.load(run), lambda: usb_acr.train(tiny):
        with pytest.raises(UserError, match=f"has format {FORMAT_VERSION + 1}.*Upgrade usb_acr"):
            call()


@pytest.mark.parametrize("source", ["file", "mapping"])
def test_legacy_keys_in_a_config_are_ignored(source, tiny, tmp_path):
    config = write_config(tmp_path / "run.yaml", tiny | LEGACY_KEYS) if source == "file" else tiny | LEGACY_KEYS
    assert resolve_settings(config) == resolve_settings(tiny)
    saved = load_latest(usb_acr.train(config, max_minutes=1e-9))
    assert saved["it"] == 1 and not saved["settings"].keys() & LEGACY_KEYS.keys()


@pytest.mark.parametrize("key", LEGACY_KEYS)
def test_legacy_flag_is_rejected(key, tmp_path, capsys):
    run_failing_command("train", f"--{key}", "false", "--save_dir", tmp_path)
    assert f"--{key} is not a setting" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["file", "mapping"])
@pytest.mark.parametrize(("method", "key"), [("acr", "acr_warmup_steps"), ("simpro", "simpro_period")])
def test_period_longer_than_the_run_is_rejected_in_a_user_config(method, key, source, tmp_path):
    values = {**TINY, **LEGACY_KEYS, "imb_algorithm": method, key: TINY["num_train_iter"] + 1}
    with pytest.raises(UserError, match=key):
        resolve_settings(write_config(tmp_path / "run.yaml", values) if source == "file" else values)


# The values that these shipped configs had in earlier releases.
FORMER_VALUES = {
    "acr_digits": {"num_train_iter": 2500, "batch_size": 64},
    "acr_cifar10_cpu": {
        **{"net": "small_convnet", "num_train_iter": 6000, "batch_size": 64, "uratio": 1},
        **{"p_cutoff": 0.95, "lr": 0.1, "weight_decay": 5e-4},
    },
    "acr_cifar100": {"simpro_tau": 2, "simpro_p_cutoff": None},
}
ONE_STEP = {"max_minutes": 1e-9, "device": "cpu", "precision": "fp32"}


def assert_suggested_command_resumes(stderr, directory, former_values):
    (command,) = re.findall(r"use its config\.yaml: usb-acr (.*)", stderr)
    assert str(directory / "config.yaml") in shlex.split(command) and load_latest(directory)["it"] == 1
    run_command(*shlex.split(command))
    saved = load_latest(directory)
    assert saved["it"] == 2 and former_values.items() <= saved["settings"].items()


@pytest.mark.parametrize(
    ("config", "is_moved"),
    [
        ("acr_digits", False),
        ("acr_digits", True),
        pytest.param("acr_cifar10_cpu", False, marks=pytest.mark.slow),
        pytest.param("acr_cifar100", False, marks=pytest.mark.slow),
    ],
)
def test_run_of_a_changed_config_resumes_with_the_suggested_command(config, is_moved, cifar_data_dir, tmp_path, capsys):
    overrides = {**ONE_STEP, "save_dir": tmp_path / "runs"}
    if config != "acr_digits":
        overrides |= {**TINY_CIFAR, "data_dir": cifar_data_dir, "lb_imb_ratio": 2, "ulb_imb_ratio": 2}
    if config == "acr_cifar100":
        overrides["net"] = "small_convnet"
    usb_acr.train(config, **overrides, **FORMER_VALUES[config])
    if is_moved:
        overrides["save_dir"] = overrides["save_dir"].rename(tmp_path / "moved runs")
    run_failing_command("train", "--c", config, *(f"--{key}={value}" for key, value in overrides.items()))
    assert_suggested_command_resumes(capsys.readouterr().err, overrides["save_dir"] / config, FORMER_VALUES[config])
    assert (tmp_path / "runs").exists() != is_moved


@pytest.mark.parametrize("is_moved", [False, True])
def test_compared_run_of_a_changed_config_resumes_with_the_suggested_command(is_moved, tmp_path, capsys):
    save_dir, name, former_values = tmp_path / "runs", "acr_digits/acr/seed0", FORMER_VALUES["acr_digits"]
    usb_acr.train("acr_digits", **ONE_STEP, **former_values, save_dir=save_dir / "compare", save_name=name)
    if is_moved:
        save_dir = save_dir.rename(tmp_path / "moved runs")
    flags = "--methods", "acr", "--precision", "fp32", "--save_dir", save_dir
    run_failing_command("compare", "--c", "acr_digits", *flags, status=1)
    assert_suggested_command_resumes(capsys.readouterr().err, save_dir / "compare" / name, former_values)
    assert (tmp_path / "runs").exists() != is_moved


def test_long_period_that_the_method_ignores_does_not_prevent_resumption(tiny):
    run = usb_acr.train(tiny, imb_algorithm="simpro", acr_warmup_steps=3000, **ONE_STEP)
    assert usb_acr.train(run.path / "config.yaml", max_minutes=None).results["steps"] == 12


def test_long_period_in_an_edited_current_config_is_rejected(tiny):
    config = usb_acr.train(tiny, **ONE_STEP).path / "config.yaml"
    config.write_text(config.read_text().replace("acr_warmup_steps: 2", "acr_warmup_steps: 3000"))
    with pytest.raises(UserError, match="acr_warmup_steps is 3000"):
        resolve_settings(config)
