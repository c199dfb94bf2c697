"""The rules that protect the files of a run."""

import os
import shutil
import signal
import time

import pytest

import usb_acr
from tests.support import (
    assert_same_run,
    build_algorithm,
    get_run_directory,
    load_latest,
    read_metrics,
    snapshot_files,
    wait_for_step,
    write_config,
)
from tests.training.support import assert_rejected, assert_same_state, run_in_process, run_train_command


def test_stored_config_reproduces_the_run(reference_run, tmp_path):
    assert_same_run(reference_run, usb_acr.train(reference_run.path / "config.yaml", save_dir=tmp_path))


def test_unsaved_and_truncated_metrics_are_dropped_on_resumption(tiny, unfinished_directory, reference_run):
    with (unfinished_directory / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6}\n{"step": 8, "l')
    assert_same_run(usb_acr.train(tiny), reference_run)


def test_finished_run_is_reported_and_not_modified(tiny, reference_run, capsys):
    before = snapshot_files(directory := shutil.copytree(reference_run, get_run_directory(tiny)))
    assert usb_acr.train(tiny, overwrite=True, resume=False) == usb_acr.Run(directory, reference_run.results)
    build_algorithm(tiny).train()
    assert snapshot_files(directory) == before and capsys.readouterr().out.count("already finished") == 2


def test_changed_settings_are_rejected_and_listed(tiny, unfinished_directory):
    assert_rejected(tiny, r"lr was 0.03 and is now 0.1; seed was 0 and is now 1", lr=0.1, seed=1)


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "results.json"])
def test_foreign_file_is_not_overwritten(tiny, name):
    get_run_directory(tiny).mkdir(parents=True)
    (get_run_directory(tiny) / name).write_text("{}")
    assert_rejected(tiny, "Choose another save_name")


def test_lock_rejects_a_second_process(tiny, tmp_path):
    settings = {**tiny, "num_train_iter": 10**6}
    with run_in_process(run_train_command, write_config(tmp_path / "run.yaml", settings)) as process:
        wait_for_step(get_run_directory(settings), 2, process.is_alive)
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.1)
        assert_rejected(settings, "Another process is training")


def test_load_path_resumes_in_a_new_directory(tiny, unfinished_directory, reference_run):
    run = usb_acr.train(tiny, save_name="moved", load_path=unfinished_directory / "latest_model.pth")
    assert_same_state(load_latest(run), load_latest(reference_run))
    assert read_metrics(run)[0]["step"] == 6
