"""A caller's hooks, and the trackers that replace USB's."""

import sys
from types import SimpleNamespace

import pytest
from semilearn.core.hooks import Hook, ParamUpdateHook

import usb_acr
from tests.support import build_algorithm, get_run_directory, load_latest, read_metrics
from tests.usb.support import parametrize_loops
from usb_acr import UserError


def test_custom_hook_is_called_at_every_stage_and_can_extend_the_log(tiny):
    class StepLogger(Hook):
        def after_train_step(self, algorithm):
            algorithm.log_dict["train/custom"] = float(algorithm.it)

    calls, algorithm, hook = [], build_algorithm(tiny, epoch=2), StepLogger()
    for stage in set(Hook.stages) - {"after_train_step", "before_train_step"}:
        setattr(hook, stage, lambda algorithm, stage=stage: calls.append((stage, algorithm.it)))
    algorithm.register_hook(hook)
    algorithm.train()
    assert calls == [
        ("before_run", 0),
        ("before_train_epoch", 0),
        ("after_train_epoch", 6),
        ("before_train_epoch", 6),
        ("after_train_epoch", 12),
        ("after_run", 12),
    ]
    assert [line["train/custom"] + 1 for line in read_metrics(get_run_directory(tiny))] == [2, 4, 6, 8, 10, 12]


def test_custom_update_hook_is_rejected(tiny):
    algorithm = build_algorithm(tiny)
    algorithm.register_hook(type("CustomHook", (ParamUpdateHook,), {})(), "ParamUpdateHook", "HIGHEST")
    with pytest.raises(UserError, match=r"AlgorithmBase\.train"):
        algorithm.train()


@parametrize_loops
def test_wandb_receives_tau_and_the_balanced_losses(tiny, train, monkeypatch):
    logged, finished = {}, []
    run = SimpleNamespace(log=lambda values, step: logged.update(values), finish=lambda: finished.append(True))
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda **_: run))
    train(build_algorithm(tiny, use_wandb=True))
    names = "train/tau", "train/balanced_sup_loss", "train/balanced_unsup_loss", "eval/top-1-acc"
    assert finished and all(isinstance(logged[name], float) for name in names)


@pytest.mark.slow
def test_aim_tracks_one_run_across_a_resume(tiny):
    aim = pytest.importorskip("aim")
    run_hash = load_latest(usb_acr.train(tiny, use_aim=True, max_minutes=1e-9))["aim_run_hash"]
    assert load_latest(usb_acr.train(tiny, use_aim=True))["aim_run_hash"] == run_hash
    repository = f"{tiny['save_dir']}/aim/run"
    tracked = aim.Run(run_hash, repo=repository, system_tracking_interval=None, capture_terminal_logs=False)
    assert "train/tau" in {metric.name for metric in tracked.metrics()}
    tracked.close()
