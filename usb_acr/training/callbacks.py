"""The interface for observing a run, and the text log."""

import logging
from typing import Any

from usb_acr.io.atomic import translate_write_errors
from usb_acr.training.method import LogDict
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.training.state import RunState


class Callback:
    def before_run(self, state: RunState) -> None:
        """The run has been validated and restored, and its directory exists."""

    def before_step(self, state: RunState) -> None: ...

    def after_step(self, state: RunState, values: LogDict, is_logged: bool) -> None:
        """`values` are numbers if the step `is_logged`. Otherwise reading them would synchronize."""

    def extend_results(self, state: RunState, metrics: ClassificationMetrics) -> dict[str, Any]:
        """Further keys of results.json, which is written next. Only rank zero is called."""
        return {}

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        """Everything is saved. `results` is None if the run was stopped early."""

    def on_already_finished(self, state: RunState, results: dict[str, Any]) -> None:
        """Called instead of all the other methods."""

    def close(self) -> None:
        """Also called after an error."""


class TextLogger(Callback):
    """Writes log.txt, in the format of USB's logs. A caller's `logger` replaces the file."""

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self.writes_file = logger is None
        self.logger = logger or logging.Logger("usb_acr", logging.INFO)  # it has no parent to propagate to

    def before_run(self, state: RunState) -> None:
        if self.writes_file:
            with translate_write_errors(directory := state.settings.run.directory):
                self.handler = logging.FileHandler(directory / "log.txt", encoding="utf-8")
            self.handler.setFormatter(logging.Formatter("[%(asctime)s %(levelname)s] %(message)s"))
            self.logger.addHandler(self.handler)

    def after_step(self, state: RunState, values: LogDict, is_logged: bool) -> None:
        if is_logged:
            progress, text = state.progress, ", ".join(f"{key}: {x:.4f}" for key, x in values.items())
            if "eval/top-1-acc" in values:
                text += f" BEST_EVAL_ACC: {progress.best_accuracy:.4f}, at {progress.best_step + 1} iters"
            self.logger.info(f"{progress.step + 1} iteration, USE_EMA: {state.settings.optim.ema_m != 0}, {text}")

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        if self.writes_file:
            self.logger.info(f"Model result - eval/best_acc : {state.progress.best_accuracy}")
            self.logger.info(f"Model result - eval/best_it : {state.progress.best_step}")

    def close(self) -> None:
        if self.writes_file:
            self.logger.removeHandler(self.handler)
            self.handler.close()
