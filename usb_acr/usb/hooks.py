"""USB's hooks in both loops: replacements for those that need CUDA, and an algorithm's on `TrainingLoop`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from semilearn.core import hooks
from torch import Tensor

from usb_acr.builder import build_trackers
from usb_acr.errors import UserError
from usb_acr.training.callbacks import Callback
from usb_acr.training.distributed import run_on_rank_zero
from usb_acr.training.method import LogDict
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.state import RunState
from usb_acr.training.trackers import Tracker, WandbTracker
from usb_acr.usb.loaders import patch_strong_views, seek_loader
from usb_acr.usb.workarounds import redirect_cuda


class RunStateHook(hooks.Hook):
    """Maintains the run's state, including the EMA, in USB's loop."""

    def before_run(self, algorithm: Any) -> None:
        adapter, directory = algorithm.adapter, RunDirectory(algorithm.settings.run.directory)
        self.state, self.exit_stack = adapter.get_state(), ExitStack()
        if not self.state.data.has_eval_set:
            raise UserError("USB's loop needs an evaluation set. Add one, set val_share, or call algorithm.train().")
        if path := run_on_rank_zero(lambda: directory.find_checkpoint(algorithm.settings)):
            adapter.resume(path)  # or USB's hook would overwrite it
        (loader := adapter.get_loader()).prepare()
        adapter.before_training(loader)
        self.state.restore_random_state()
        self.exit_stack.enter_context(patch_strong_views(algorithm))

    def after_run(self, algorithm: Any) -> None:
        self.exit_stack.close()

    def before_train_epoch(self, algorithm: Any) -> None:
        steps = range(algorithm.it, algorithm.adapter.get_epoch_steps(algorithm.epoch).stop)
        for key in "train_lb", "train_ulb":
            seek_loader(algorithm.loader_dict[key], steps)

    def after_train_step(self, algorithm: Any) -> None:
        algorithm.ema.update()
        self.state.record_update(algorithm.batch_indices.get("idx_ulb"), algorithm.out_dict.get("pseudo_labels"))
        if self.every_n_iters(algorithm, algorithm.num_eval_iter) or self.is_last_iter(algorithm):
            algorithm.adapter.before_evaluation(self.state.ema_model)
        extra = {"train/total_loss": algorithm.out_dict["loss"], "lr": self.state.updater.learning_rate}
        values = algorithm.log_dict | extra
        algorithm.log_dict = {key: x.item() if isinstance(x, Tensor) else x for key, x in values.items()}


class TrackerHook(hooks.Hook):
    """Runs a `Tracker` in USB's loop."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker

    def before_run(self, algorithm: Any) -> None:
        self.state = algorithm.adapter.get_state()
        self.tracker.before_run(self.state)

    def after_train_step(self, algorithm: Any) -> None:
        is_log_step = self.every_n_iters(algorithm, algorithm.num_log_iter)
        self.tracker.after_step(self.state, algorithm.log_dict, is_log_step or "eval/top-1-acc" in algorithm.log_dict)

    def after_run(self, algorithm: Any) -> None:
        self.tracker.close()


def replace_stock_hooks(algorithm: Any) -> None:
    """USB's timer needs CUDA, its hook for wandb drops most values, and its hook for Aim crashes."""
    replaced = hooks.EMAHook, hooks.TimerHook, hooks.WANDBHook, hooks.AimHook
    remove_hooks(algorithm, lambda hook: type(hook) in replaced)
    algorithm.register_hook(RunStateHook(), "EMAHook", "VERY_HIGH")
    for tracker in build_trackers(algorithm.settings):
        name = "WANDBHook" if isinstance(tracker, WandbTracker) else "AimHook"
        algorithm.register_hook(TrackerHook(tracker), name, "LOWEST")


def remove_hooks(algorithm: Any, predicate: Callable[[Any], bool]) -> None:
    algorithm._hooks = [hook for hook in algorithm._hooks if not predicate(hook)]
    algorithm.hooks_dict = {hook.name: hook for hook in algorithm._hooks}


class HookCallback(Callback):
    """Calls the algorithm's hooks, except those that update, evaluate, save and log, as the loop does that."""

    def __init__(self, adapter: Any) -> None:
        self.adapter, self.algorithm, self.epoch = adapter, adapter.algorithm, -1
        stock = hooks.ParamUpdateHook, hooks.EvaluationHook, hooks.CheckpointHook, hooks.LoggingHook
        skipped = *stock, hooks.DistSamplerSeedHook, RunStateHook, TrackerHook
        self.hooks = [hook for hook in self.algorithm.hooks_dict.values() if type(hook) not in skipped]
        if any(hook.name == "ParamUpdateHook" for hook in self.hooks):
            raise UserError(
                "This algorithm has a custom ParamUpdateHook, which only USB's loop can call. To train it there, "
                "add `train = AlgorithmBase.train` to its class."
            )

    def before_run(self, state: RunState) -> None:
        self._call_hooks("before_run")

    def before_step(self, state: RunState) -> None:
        if (epoch := self.adapter.get_epoch(state.progress.step)) != self.epoch:
            if epoch > self.algorithm.epoch:  # only now, as the checkpoint of its last step precedes its end
                self._call_hooks("after_train_epoch")
            self.algorithm.epoch = self.epoch = epoch
            with redirect_cuda(self.algorithm.gpu):
                self.algorithm.begin_epoch(self.adapter.get_epoch_steps(epoch))
            self._call_hooks("before_train_epoch")
        self._call_hooks("before_train_step")

    def after_step(self, state: RunState, values: LogDict, is_logged: bool) -> None:
        self.algorithm.log_dict = values
        self._call_hooks("after_train_step")

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        if results:
            self._call_hooks("after_train_epoch")
        self._call_hooks("after_run")

    def _call_hooks(self, stage: str) -> None:
        with redirect_cuda(self.algorithm.gpu):
            for hook in self.hooks:
                getattr(hook, stage)(self.algorithm)
