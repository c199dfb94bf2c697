"""The training loop. It receives its components, and knows neither the method nor the source of the batches."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from usb_acr.data.data_loader import BatchLoader, BatchSpec
from usb_acr.errors import Interrupted
from usb_acr.training.allocator import release_freed_memory
from usb_acr.training.callbacks import Callback
from usb_acr.training.checkpoint import save_checkpoint
from usb_acr.training.cuda_graph import CudaGraphStep
from usb_acr.training.distributed import all_gather, all_reduce_max, run_on_rank_zero, wrap_model
from usb_acr.training.evaluator import RunEvaluator
from usb_acr.training.method import LogDict, Step
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.signals import TIME_LIMIT, StopCondition, handle_signals
from usb_acr.training.state import RunState


class TrainingLoop:
    def __init__(
        self,
        state: RunState,
        loader: BatchLoader,
        callbacks: Sequence[Callback] = (),
        model: torch.nn.Module | None = None,
        resume: Callable[[Path], object] | None = None,
    ) -> None:
        """`model` is the method's as a caller has wrapped it, and `resume` a caller's way to `state.load`."""
        self.state, self.loader, self.callbacks = state, loader, list(callbacks)
        self.model, self.resume = model or wrap_model(state.method.model), resume or state.load
        self.directory, self.evaluator = RunDirectory(state.settings.run.directory), RunEvaluator(state, loader)
        # Dynamo cannot trace the backward pass, so only what precedes it is compiled.
        self.compute_loss = state.hardware.compile_if_enabled(self._compute_loss)

    def fit(self) -> None:
        """Starts or resumes the run in its directory."""
        with self.directory.lock():
            if path := run_on_rank_zero(lambda: self.directory.find_checkpoint(self.state.settings)):
                self.resume(path)
            if results := run_on_rank_zero(self.directory.read_results):
                for callback in self.callbacks:
                    callback.on_already_finished(self.state, results)
            elif (stop_reason := self._train()) > TIME_LIMIT:
                raise Interrupted(stop_reason)

    def run_step(self, spec: BatchSpec) -> LogDict:
        """One whole step, the same on every device and data loader. It never synchronizes with the host."""
        unlabeled_indices, step = self.compute_loss(spec)
        values = {"lr": self.state.updater.learning_rate, **step.metrics, "train/total_loss": step.loss}
        self.state.updater.update(step.loss)
        self.state.record_update(unlabeled_indices, step.pseudo_labels)
        return {name: x.detach() if isinstance(x, Tensor) else x for name, x in values.items()}

    def _compute_loss(self, spec: BatchSpec) -> tuple[Tensor | None, Step]:
        batch = self.loader.build_batch(spec)
        return batch.get("idx_ulb"), self.state.method.step(self._run_model, batch)

    def _run_model(self, images: Tensor) -> dict[str, Tensor]:
        with self.state.hardware.autocast():
            return self.model(images)

    def _train(self) -> int:
        """Returns the reason for an early stop, or 0."""
        state, directory = self.state, self.directory
        actual = state.settings.replace(device=state.hardware.device.type, precision=state.hardware.precision)
        run_on_rank_zero(lambda: directory.initialize(actual, state.progress.step))
        self._start_time = time.monotonic() - state.progress.seconds
        with ExitStack() as stack:
            for callback in self.callbacks:
                callback.before_run(state)
                stack.callback(callback.close)
            self.loader.prepare()
            state.method.before_training(self.loader)
            release_freed_memory()
            stop = StopCondition(state.settings.run.max_minutes)
            stack.enter_context(handle_signals(stop.on_signal))
            stop_reason = self._run_steps(stop)
            if stop_reason or not run_on_rank_zero(directory.latest_checkpoint.exists):
                self._save_checkpoint(directory.latest_checkpoint)
            results = None if stop_reason else self._write_results()
            for callback in self.callbacks:
                callback.after_run(state, results)
        return stop_reason

    def _run_steps(self, stop: StopCondition) -> int:
        state, progress, steps = self.state, self.state.progress, self.state.settings.optim.steps
        self.model.train()
        state.restore_random_state()
        run_step = CudaGraphStep(self.run_step) if state.hardware.uses_cuda_graph else self.run_step
        with closing(self.loader.iter_specs(progress.step, steps)) as specs:
            while progress.step < steps:
                for callback in self.callbacks:
                    callback.before_step(state)
                self._finish_step(run_step(next(specs)))
                progress.step += 1
                if progress.step < steps and (stop_reason := all_reduce_max(stop.get_reason())):
                    return stop_reason
        return 0

    def _finish_step(self, values: LogDict) -> None:
        """Writes the files in an order that leaves the directory consistent after a kill at any point."""
        state, progress, run, directory = self.state, self.state.progress, self.state.settings.run, self.directory
        completed = progress.step + 1
        is_eval_step = completed % run.eval_period == 0 or completed == state.settings.optim.steps
        if is_logged := is_eval_step or completed % run.log_period == 0:
            values = self._reduce_values(values)
        if is_eval_step:
            values |= self.evaluator.evaluate()
            if values.get("eval/top-1-acc", 0) > progress.best_accuracy:
                progress.best_step, progress.best_accuracy = progress.step, values["eval/top-1-acc"]
        for callback in self.callbacks:
            callback.after_step(state, values, is_logged)
        progress.seconds = time.monotonic() - self._start_time
        if is_logged:
            run_on_rank_zero(lambda: directory.append_metrics({"step": completed, **values}, sync=is_eval_step))
        if is_eval_step:
            is_best = progress.best_step == progress.step or progress.best_accuracy == 0
            best = [directory.best_checkpoint] if is_best else []
            self._save_checkpoint(*best, directory.latest_checkpoint)

    def _reduce_values(self, values: LogDict) -> LogDict:
        """The mean over the processes, as numbers. Only here does the host wait for the device."""
        names = [name for name, value in values.items() if isinstance(value, Tensor)]
        local = torch.stack([values[name].to(self.state.hardware.device).reshape(()) for name in names])
        self.state.check_finite(means := torch.stack(all_gather(local.cpu())).mean(0))
        return values | dict(zip(names, means.tolist(), strict=True))

    def _save_checkpoint(self, *paths: Path) -> None:
        checkpoint = self.state.state_dict()
        run_on_rank_zero(lambda: save_checkpoint(checkpoint, *paths))

    def _write_results(self) -> dict[str, Any]:
        """It precedes `after_run`, so that no failure there can leave the run unfinished."""
        results = self.evaluator.build_results(metrics := self.evaluator.compute_final_metrics())
        extensions = run_on_rank_zero(lambda: [x.extend_results(self.state, metrics) for x in self.callbacks])
        results |= {key: value for extension in extensions for key, value in extension.items()}
        run_on_rank_zero(lambda: self.directory.write_results(results))
        return results
