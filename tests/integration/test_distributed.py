"""Two gloo processes on the loopback interface."""

import atexit
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import usb_acr
from tests.integration import without_batch_norm
from tests.support import (
    CIFAR_CLASSES,
    TINY_CIFAR,
    build_loop,
    get_learned_state,
    get_run_directory,
    load_latest,
    make_random_images,
    read_metrics,
    start_process,
    wait_for_step,
    write_config,
)
from usb_acr import UserError
from usb_acr.launch import run_worker
from usb_acr.nets.timm_net import TimmNet
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.launcher import spawn_processes

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def run_torchrun(config, cwd):
    launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    command = sys.executable, "-m", *launcher, "-m", "usb_acr", "train", "--c", config
    command += "--plugin", without_batch_norm.__file__
    return subprocess.check_output(command, cwd=cwd, env=os.environ | LOOPBACK, text=True)


def train_rank(settings, init_method):
    run_worker(settings, None, [], init_method)


def spawn_two_ranks(worker, settings, start_method):
    """`spawn` is what the launcher uses. With `fork`, the ranks need not import torch again."""
    start = partial(torch.multiprocessing.start_processes, start_method=start_method)
    with patch.dict(os.environ, LOOPBACK), patch("torch.multiprocessing.spawn", start):
        spawn_processes(partial(worker, settings), 2, settings.hardware)


def write_pid_and_train_rank(settings, init_method):
    (settings.run.directory / f"rank{os.environ['RANK']}.pid").write_text(str(os.getpid()))
    train_rank(settings, init_method)


@pytest.mark.slow
def test_two_ranks_match_one_process_also_after_a_rank_is_killed(tiny, tmp_path):
    settings = {**tiny, "num_train_iter": 60, "precision": "fp32", "lr": 0.003, "eval_batch_size": 99}
    settings["net"] = "without_batch_norm"
    config, directory = write_config(tmp_path / "run.yaml", settings), get_run_directory(settings)
    expected = usb_acr.train(settings, save_name="one_process")

    usb_acr.train(settings, max_minutes=1e-9)  # two ranks resume the checkpoint of one
    launcher = start_process(spawn_two_ranks, write_pid_and_train_rank, resolve_settings(settings), "fork")
    wait_for_step(directory, 10, launcher.is_alive)
    os.kill(int((directory / "rank1.pid").read_text()), signal.SIGKILL)
    launcher.join()
    assert launcher.exitcode != 0 and 8 <= load_latest(directory)["it"] < 60
    stdout = run_torchrun(config, tmp_path)
    assert stdout.count("Resuming") == stdout.count("Accuracy") == 1

    states = (get_learned_state(load_latest(run)) for run in (directory, expected))
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)
    assert read_metrics(directory) == [pytest.approx(line, abs=1e-3) for line in read_metrics(expected)]
    assert len({line["train/tau"] for line in read_metrics(directory)}) > 5
    assert usb_acr.train(settings).results["unlabeled_prior"] == expected.results["unlabeled_prior"]


@pytest.fixture
def separable_data_dir(tmp_path):
    """CIFAR-10's layout with one color for each class, so that rounding changes no prediction."""
    colors = [*np.ndindex(2, 2, 2), (0.5, 1, 0), (0, 0.5, 1)]
    for subset, count in ("train", 9), ("test", 2):
        for label, name in enumerate(CIFAR_CLASSES):
            (directory := tmp_path / "cifar10" / subset / name).mkdir(parents=True)
            for index, noise in enumerate(make_random_images(count, seed=[label, count]) // 32):
                Image.fromarray(noise + np.uint8(240 * np.array(colors[label]))).save(directory / f"{index}.png")
    return tmp_path


def train_rank_and_count_embedded_images(settings, init_method):
    name = "extract_layers" if settings.net.uses_label_propagation else "forward"
    with patch.object(TimmNet, name, autospec=True, side_effect=getattr(TimmNet, name)) as spy:
        train_rank(settings, init_method)
    image_count = sum(len(call.args[1]) for call in spy.call_args_list)
    (settings.run.directory / f"embedded{os.environ['RANK']}").write_text(str(image_count))


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "view_count"), [("graph", 1), ("em", 2)])
def test_feature_extraction_is_sharded(estimator, view_count, separable_data_dir, weights, tmp_path, monkeypatch):
    split = {**TINY_CIFAR, "num_labels": 4, "lb_imb_ratio": 2, "ulb_num_labels": 5, "ulb_imb_ratio": -2}
    net = {"net": "timm/test_vit", "pretrain_path": weights, "freeze_backbone": True, "stored_views": 1}
    config = {**split, **net, "data_dir": separable_data_dir, "save_dir": tmp_path, "save_name": "two_ranks"}
    config |= {"acr_estimator": estimator, "num_train_iter": 100, "num_eval_iter": 100, "batch_size": 16, "lr": 0.1}
    config |= {"device": "cpu", "precision": "fp32"}
    settings = resolve_settings(config)
    (launcher := start_process(spawn_two_ranks, train_rank_and_count_embedded_images, settings, "fork")).join()
    assert launcher.exitcode == 0

    monkeypatch.setenv("USB_ACR_CACHE_GB", "0")
    sharded, expected = usb_acr.train(config).results, usb_acr.train(config, save_name="one_process").results
    counts = [int((settings.run.directory / f"embedded{rank}").read_text()) for rank in range(2)]
    training_count = sum(expected["labeled_counts"] + expected["unlabeled_counts"])
    blank_count = 2 * settings.net.uses_label_propagation  # each rank measures its probe's layers on one
    assert min(counts) > 1 and sum(counts) == training_count * view_count + 20 + blank_count
    assert sharded["confusion"] == expected["confusion"]
    assert sharded["unlabeled_prior"] == pytest.approx(expected["unlabeled_prior"], abs=0.03)


@pytest.mark.slow
def test_spawned_ranks_save_on_sigterm_and_one_process_resumes(tiny):
    settings = {**tiny, "feed": "usb", "num_train_iter": 10**6, "num_log_iter": 1}
    launcher = start_process(spawn_two_ranks, train_rank, resolve_settings(settings), "fork")
    wait_for_step(get_run_directory(settings), 5, launcher.is_alive)
    launcher.terminate()
    launcher.join()
    saved = load_latest(get_run_directory(settings))
    assert launcher.exitcode == 143 and len(saved["random_state"]["cpu"]) == 2
    run = usb_acr.train(settings, max_minutes=1e-9)
    assert [line["step"] for line in read_metrics(run)] == list(range(1, saved["it"] + 2))


def train_rank_and_list_threads_at_exit(settings, init_method):
    def write_thread_names():
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        (settings.run.directory / f"threads{os.environ['RANK']}").write_text("".join(names))

    atexit.register(write_thread_names)  # first, so that it runs last
    train_rank(settings, init_method)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_gloo_thread_remains_when_a_rank_exits(tiny):
    spawn_two_ranks(train_rank_and_list_threads_at_exit, resolve_settings(tiny), "spawn")
    listings = [path.read_text() for path in get_run_directory(tiny).glob("threads*")]
    assert len(listings) == 2 and all(names and "gloo" not in names for names in listings)


def assert_launcher_raises(settings, message):
    with pytest.raises(UserError, match=message):
        spawn_two_ranks(train_rank, settings, "fork")


@pytest.mark.slow
def test_user_error_in_a_rank_is_raised_in_the_launcher(tiny):
    settings = resolve_settings(tiny, {"ulb_num_labels": 9000})
    (launcher := start_process(assert_launcher_raises, settings, "Lower num_labels or ulb_num_labels")).join()
    assert launcher.exitcode == 0


def test_batch_size_must_be_divisible_by_the_world_size(tiny, monkeypatch):
    monkeypatch.setattr("usb_acr.training.distributed.get_world_size", lambda: 3)
    with pytest.raises(UserError, match="8 does not divide among 3 processes"):
        build_loop(tiny)


def test_multiprocessing_distributed_uses_no_ddp_on_one_device(tiny, monkeypatch):
    monkeypatch.setattr("usb_acr.training.distributed.DistributedDataParallel", None)
    assert usb_acr.train(tiny, multiprocessing_distributed=True).results["steps"] == 12


def save_em_state(rank, world_size, directory):
    """After some steps on this rank's shard of the same batches."""
    os.environ.update(LOOPBACK)
    torch.distributed.init_process_group("gloo", f"file://{directory}/{world_size}", rank=rank, world_size=world_size)
    torch.manual_seed(0)
    criterion = usb_acr.ACRLoss([9, 3, 1], threshold=0.8, prior_momentum=0.5, warmup_steps=1, estimator="em")
    for batch in 3 * torch.randn(5, 8, 3):
        weak = batch.chunk(world_size)[rank]
        logits = weak, weak, weak[None]
        criterion(logits, logits, weak.argmax(1))
    torch.save(criterion.state_dict(), directory / f"{rank}_of_{world_size}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_em_estimates_the_prior_from_the_global_batch(tmp_path):
    for process in [start_process(save_em_state, *ranks, tmp_path) for ranks in ((0, 1), (0, 2), (1, 2))]:
        process.join()
    expected, *sharded = (torch.load(tmp_path / f"{name}.pt") for name in ("0_of_1", "0_of_2", "1_of_2"))
    torch.testing.assert_close(sharded, [expected] * 2)
