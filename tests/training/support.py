"""What the tests of the training loop share."""

import multiprocessing
import os
from contextlib import contextmanager

import pytest
import torch

import usb_acr
from tests.support import get_learned_state, snapshot_files, start_process
from usb_acr import UserError, cli
from usb_acr.training.signals import TIME_LIMIT, StopCondition

ONE_STEP = 1e-9  # a max_minutes that stops a run after one step
PROCESS_TIMEOUT = 60  # seconds


def run_train_command(config):
    """For a child process. Its data loader's workers are in its process group, as they are in a shell."""
    os.setpgrp()
    multiprocessing.set_start_method("fork", force=True)
    cli.main(["train", "--c", config])


@contextmanager
def run_in_process(target, *arguments):
    """Kills the process on exit, so that a failed test leaves none running."""
    process = start_process(target, *arguments)
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def stop_after(step_count):
    """A run that is started or resumed in this context saves and stops after `step_count` further steps."""
    reasons = iter([0] * (step_count - 1) + [TIME_LIMIT])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(StopCondition, "get_reason", lambda _: next(reasons))
        yield


def assert_same_state(first, second):
    """Of two checkpoints."""
    torch.testing.assert_close(get_learned_state(first), get_learned_state(second), atol=0, rtol=0)


def assert_rejected(settings, message, **overrides):
    """Training raises `message`, and changes no file."""
    before = snapshot_files(settings["save_dir"])
    with pytest.raises(UserError, match=message):
        usb_acr.train(settings, **overrides)
    assert snapshot_files(settings["save_dir"]) == before
