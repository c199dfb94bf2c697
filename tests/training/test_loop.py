"""The training loop: what it learns and writes, and exact resumption from any step."""

import errno
import itertools
import json
import os
import random
import signal
import time

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import usb_acr
from tests.support import (
    assert_same_run,
    get_run_directory,
    read_metrics,
    register_net,
    wait_for_step,
    write_config,
)
from tests.training.support import ONE_STEP, assert_same_state, run_in_process, run_train_command
from usb_acr import UserError
from usb_acr.nets.convnets import SmallConvNet
from usb_acr.settings.registry import get_all_keys
from usb_acr.training.loop import TrainingLoop


def load_best(run):
    return torch.load(run.path / "model_best.pth", weights_only=True)


@pytest.mark.slow
def test_digits_run_learns_the_classes_and_the_unlabeled_prior(tmp_path):
    run = usb_acr.train("acr_digits", save_dir=tmp_path, num_train_iter=300, batch_size=32, img_size=8)
    assert run.results["accuracy"] > 0.75
    assert sum(run.results["unlabeled_prior"][5:]) > 0.6  # the true value is 0.78, and the labeled prior's 0.21


@pytest.mark.parametrize("feed", ["device", pytest.param("usb", marks=pytest.mark.slow)])
def test_run_writes_consistent_files_and_console_output(tiny, feed, capsys):
    run = usb_acr.train(tiny, feed=feed, use_tensorboard=True)
    results = json.loads((run.path / "results.json").read_text())
    assert results == run.results and results["steps"] == 12 and results["classes"] == list("0123456789")
    assert results["balanced_accuracy"] == pytest.approx(np.mean(results["per_class_accuracy"]))
    assert results["few"] == pytest.approx(np.mean(results["per_class_accuracy"][7:]))
    assert sum(results["unlabeled_prior"]) == pytest.approx(1)

    records = read_metrics(run)
    accuracies = {record["step"]: record["eval/top-1-acc"] for record in records if "eval/top-1-acc" in record}
    assert [record["step"] for record in records] == [2, 4, 6, 8, 10, 12] and list(accuracies) == [4, 8, 12]
    assert (results["accuracy"], results["best_accuracy"]) == (accuracies[12], max(accuracies.values()))
    assert results["tau"] == records[-1]["train/tau"] != 2
    assert load_best(run)["it"] == max(accuracies, key=accuracies.get)
    assert set(yaml.safe_load((run.path / "config.yaml").read_text())) == set(get_all_keys())
    assert "BEST_EVAL_ACC" in (run.path / "log.txt").read_text()
    assert b"train/tau" in next((run.path / "tensorboard").iterdir()).read_bytes()

    output = capsys.readouterr()
    assert ["all", "118", "364"] in map(str.split, output.out.splitlines())
    assert "Accuracy" in output.out and "12/12" in output.err


@pytest.mark.slow
@pytest.mark.parametrize("optim", ["SGD", "AdamW"])
def test_resuming_after_every_step_is_bit_exact(tiny, optim, monkeypatch):
    def build_net_with_dropout(**options):
        net = SmallConvNet(**options)
        net.blocks.append(nn.Dropout())
        return net

    tiny |= {"net": register_net(monkeypatch, build_net_with_dropout), "optim": optim}
    *stopped, resumed = (usb_acr.train(tiny, max_minutes=ONE_STEP) for _ in range(12))
    expected = usb_acr.train(tiny, save_name="uninterrupted")
    assert_same_run(resumed, expected)
    assert [run.results for run in stopped] == [None] * 11
    assert resumed.results | {"seconds": 0} == expected.results | {"seconds": 0}


@pytest.mark.slow
def test_resuming_after_sigkill_at_random_times_is_bit_exact(tiny, tmp_path):
    settings, rng = {**tiny, "num_train_iter": 100, "num_eval_iter": 3}, random.Random(0)
    config = write_config(tmp_path / "run.yaml", settings)
    for step in range(0, 80, 8):
        with run_in_process(run_train_command, config) as process:
            wait_for_step(get_run_directory(settings), step, process.is_alive)
            time.sleep(rng.uniform(0, 0.04))
        assert process.exitcode == -signal.SIGKILL
    assert_same_run(usb_acr.train(settings), usb_acr.train(settings, save_name="uninterrupted"))


@pytest.mark.parametrize("failing_index", range(10))
def test_resuming_after_enospc_in_any_write_is_bit_exact(tiny, failing_index, reference_run, monkeypatch):
    write_indices = itertools.count()

    def fsync(_):
        if next(write_indices) == failing_index:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as context, pytest.raises(UserError, match="No space left on device"):
        context.setattr(os, "fsync", fsync)
        usb_acr.train(tiny)
    assert not list(get_run_directory(tiny).glob("*.partial"))
    assert_same_run(resumed := usb_acr.train(tiny), reference_run)
    assert_same_state(load_best(resumed), load_best(reference_run))


def test_allocation_failure_in_a_step_raises_user_error(tiny, monkeypatch):
    monkeypatch.setattr(TrainingLoop, "run_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match="Out of memory"):
        usb_acr.train(tiny)
