"""SIGINT and SIGTERM, sent to a real process."""

import hashlib
import os
import signal
import time

import pytest

import usb_acr
from tests.support import get_run_directory, load_latest, read_metrics, wait_for_step, write_config
from tests.training.support import ONE_STEP, PROCESS_TIMEOUT, run_in_process, run_train_command
from usb_acr import cli
from usb_acr.training.loop import TrainingLoop

pytestmark = pytest.mark.slow


def train_with_blocking_step(config, marker_file):
    def block_in_native_code(*_):
        marker_file.touch()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

    TrainingLoop.run_step = block_in_native_code
    cli.main(["train", "--c", config])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.parametrize("feed", ["device", "usb"])
def test_signal_saves_a_checkpoint_and_exits(tiny, tmp_path, number, feed):
    settings = {**tiny, "num_train_iter": 10**6, "num_eval_iter": 10**6, "num_log_iter": 1}
    settings |= {"feed": feed, "num_workers": 1}
    with run_in_process(run_train_command, write_config(tmp_path / "run.yaml", settings)) as process:
        wait_for_step(get_run_directory(settings), 3, process.is_alive)
        os.killpg(process.pid, number)
        process.join(PROCESS_TIMEOUT)
        assert process.exitcode == 128 + number
    saved_step = load_latest(get_run_directory(settings))["it"]
    run = usb_acr.train(settings, max_minutes=ONE_STEP)
    assert saved_step >= 3 and [record["step"] for record in read_metrics(run)] == list(range(1, saved_step + 2))


def test_second_sigint_exits_during_a_blocked_step(tiny, tmp_path):
    config, marker_file = write_config(tmp_path / "run.yaml", tiny), tmp_path / "blocked"
    with run_in_process(train_with_blocking_step, config, marker_file) as process:
        while process.is_alive() and not marker_file.exists():
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGINT)
        process.join(1)
        assert process.is_alive()
        os.kill(process.pid, signal.SIGINT)
        process.join(PROCESS_TIMEOUT)
        assert process.exitcode == 130
