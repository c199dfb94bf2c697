"""What several test modules share."""

import csv
import json
import multiprocessing
import os
import re
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from usb_acr.builder import build_run
from usb_acr.io import decoding
from usb_acr.settings.resolve import resolve_settings

ROOT = Path(__file__).parents[1]
CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
TINY = {
    "dataset": "digits",
    "num_labels": 30,
    "lb_imb_ratio": 10,
    "ulb_num_labels": 90,
    "ulb_imb_ratio": -10,
    "img_size": 8,
    "net": "small_convnet",
    "batch_size": 8,
    "num_train_iter": 12,
    "num_eval_iter": 4,
    "num_log_iter": 2,
    "p_cutoff": 0.2,  # so that the estimate and τ move in a few steps
    "acr_warmup_steps": 2,
    "acr_tau_period": 3,
    "acr_prior_momentum": 0.8,
    "num_workers": 0,
    "device": "cpu",
}
TINY_CIFAR = {"dataset": "cifar10", "img_size": 32, "num_labels": 10, "ulb_num_labels": 20}


def build_algorithm(settings, **overrides):
    """An algorithm of USB's kind: the registered ACR, or a baseline."""
    from usb_acr.usb import arguments, factory

    return factory.build_algorithm(arguments.build_args(resolve_settings(settings, overrides)))


def build_loop(settings, **overrides):
    """The training loop that `usb-acr train` runs for ACR."""
    from usb_acr.usb.datasets import load_datasets

    resolved = resolve_settings(settings, overrides)
    return build_run(resolved, load_datasets if resolved.views.feed == "usb" else None)


def get_first_spec(loop):
    return next(loop.loader.iter_specs(0, 1))


def extract_fixture(name, directory):
    with tarfile.open(ROOT / "tests" / "fixtures" / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return json.loads((directory / "expected.json").read_text())


def register_net(monkeypatch, builder):
    """As a plugin does. Returns the net's name."""
    monkeypatch.setattr("semilearn.nets.test_net", builder, raising=False)
    return "test_net"


def read_image(source, spec):
    return decoding.resize_image(decoding.convert_to_rgb(decoding.decode_image(source, spec), spec), spec)


def make_random_images(count, size=32, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), dtype=np.uint8)


def get_run_directory(settings):
    return Path(settings["save_dir"], settings["save_name"])


def write_config(path, settings):
    path.write_text(yaml.safe_dump(settings))
    return str(path)


def write_table(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def load_latest(directory):
    return torch.load(Path(directory, "latest_model.pth"), weights_only=True)


def read_metrics(directory):
    return [json.loads(line) for line in Path(directory, "metrics.jsonl").read_text().splitlines()]


def snapshot_files(directory):
    """Every file's content and time, but for the lock's."""
    files = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def get_learned_state(checkpoint):
    """What a checkpoint has learned, in a form for `assert_close`."""
    keys = "model", "ema_model", "acr", "simpro", "scheduler", "it"
    parts = {key: checkpoint[key] for key in keys if key in checkpoint}
    return {**parts, "optimizer": checkpoint["optimizer"]["state"]}


def assert_same_run(first, second):
    torch.testing.assert_close(
        get_learned_state(load_latest(first)), get_learned_state(load_latest(second)), atol=0, rtol=0
    )
    assert read_metrics(first) == read_metrics(second)


def start_process(target, *arguments):
    """A real process, forked from a server that has paid for the imports once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.preload"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        process = context.Process(target=target, args=arguments)
        process.start()
    return process


def wait_for_step(directory, step, is_alive):
    """Returns once metrics.jsonl has reached `step`, or the run has ended."""
    path = Path(directory, "metrics.jsonl")
    while is_alive():
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        if lines and json.loads(lines[-1])["step"] >= step:
            return
        time.sleep(0.002)


def read_python_examples(page="python.md"):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
