"""Sending every logged value to TensorBoard, Weights & Biases or Aim, with runs named as USB names them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from usb_acr.errors import UserError
from usb_acr.settings.schema import Settings
from usb_acr.training.callbacks import Callback
from usb_acr.training.method import LogDict
from usb_acr.training.state import RunState


class Tracker(Callback):
    def after_step(self, state: RunState, values: LogDict, is_logged: bool) -> None:
        if is_logged:
            best = {"eval/best-acc": state.progress.best_accuracy} if "eval/top-1-acc" in values else {}
            self.log_values(values | best, state.progress.step)

    def log_values(self, values: LogDict, step: int) -> None:
        raise NotImplementedError


class TensorBoardTracker(Tracker):
    def __init__(self, writer: Any = None) -> None:
        self.writer = writer

    def before_run(self, state: RunState) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = self.writer or SummaryWriter(str(state.settings.run.directory / "tensorboard"))

    def log_values(self, values: LogDict, step: int) -> None:
        for key, value in values.items():
            self.writer.add_scalar(key, value, step)

    def close(self) -> None:
        self.writer.close()  # it opens a new file if its owner writes again


class WandbTracker(Tracker):
    def before_run(self, state: RunState) -> None:
        with _translate_import_error("wandb"):
            import wandb
        settings, run = state.settings, state.settings.run
        (directory := Path(run.save_dir, "wandb", run.save_name)).mkdir(parents=True, exist_ok=True)
        names = {"project": Path(run.save_dir).name, "name": run.save_name, "tags": _build_tags(settings)}
        self.run = wandb.init(**names, config=settings.to_dict(), resume="auto", dir=str(directory))

    def log_values(self, values: LogDict, step: int) -> None:
        self.run.log(values, step=step)

    def close(self) -> None:
        self.run.finish()


class AimTracker(Tracker):
    def before_run(self, state: RunState) -> None:
        with _translate_import_error("aim"):
            import aim
        run = state.settings.run
        # USB also logs the system's parameters. That needs pkg_resources, which setuptools has dropped.
        repository = str(Path(run.save_dir, "aim", run.save_name))
        self.run = aim.Run(state.progress.aim_run, repo=repository, experiment=run.save_name)
        state.progress.aim_run, self.run["hparams"] = self.run.hash, state.settings.to_dict()
        for tag in set(_build_tags(state.settings)) - set(self.run.tags):
            self.run.add_tag(tag)

    def log_values(self, values: LogDict, step: int) -> None:
        for key, value in values.items():
            self.run.track(value, name=key, step=step)

    def close(self) -> None:
        self.run.close()


@contextmanager
def _translate_import_error(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(f"use_{name} needs {name} ({error}). Install it, or leave use_{name} out.") from None


def _build_tags(settings: Settings) -> list[str]:
    split = "setting: {dataset}_lb{num_labels}_{lb_imb_ratio}_ulb{ulb_num_labels}_{ulb_imb_ratio}"
    templates = "dataset: {dataset}", split, "alg: {algorithm}", "imb_alg: {imb_algorithm}"
    return [f"benchmark: {Path(settings.run.save_dir).name}", *(x.format_map(settings.to_dict()) for x in templates)]
