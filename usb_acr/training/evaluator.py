"""Evaluating a run's EMA model: during training, and for its results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from usb_acr.data.data_loader import BatchLoader
from usb_acr.training import distributed
from usb_acr.training.hardware import Hardware
from usb_acr.training.method import LogDict
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.training.provenance import describe_provenance
from usb_acr.training.state import RunState

MAX_PRIOR_SAMPLES = 10_000  # unlabeled images for the estimated prior, whose standard error is then 0.005


def compute_outputs(model: nn.Module, hardware: Hardware, batches: Iterable[Tensor], keys: list[str]) -> list[Tensor]:
    """The outputs under `keys` of all processes' batches, in float32 on the CPU."""
    outputs = (hardware.run_inference(model, images) for images in batches)
    rows = [[output[key].float() for key in keys] for output in outputs]
    return [distributed.concatenate_shards([row[i] for row in rows]) for i in range(len(keys))]


def evaluate_model(
    model: nn.Module, hardware: Hardware, batches: Iterable[tuple[Tensor, Tensor]], key: str, is_sharded: bool
) -> ClassificationMetrics:
    """The metrics of the output `key` on batches of images and labels."""
    pairs = [(hardware.run_inference(model, images)[key].float(), labels) for images, labels in batches]
    concatenate = distributed.concatenate_shards if is_sharded else torch.cat
    logits, labels = (concatenate([pair[i] for pair in pairs]).cpu() for i in range(2))
    return ClassificationMetrics(logits, labels.long())


class RunEvaluator:
    """Evaluates on the evaluation set or, if there is none, reports the method's internal metrics."""

    def __init__(self, state: RunState, loader: BatchLoader) -> None:
        self.state, self.loader = state, loader
        self._cache: dict[str, ClassificationMetrics] = {}  # by output, since the model last changed

    def evaluate(self) -> LogDict:
        """Also calibrates the model, but never on a benchmark's test set."""
        state, method = self.state, self.state.method
        self._cache.clear()
        method.before_evaluation(state.ema_model)
        calibration_set = method.get_internal_metrics()
        values = calibration_set.to_log_dict("eval") if calibration_set else {}
        if state.data.has_eval_set:
            values = method.evaluate(self.compute_metrics)
            if state.settings.data.is_custom:
                calibration_set = calibration_set or self.compute_metrics(method.scored_output)
        if calibration_set:
            state.progress.temperature = calibration_set.fit_temperature()
        return values

    def compute_metrics(self, key: str) -> ClassificationMetrics:
        if key not in self._cache:
            distributed.broadcast_buffers(model := self.state.ema_model)
            batches = self.loader.iter_eval_batches()
            self._cache[key] = evaluate_model(model, self.state.hardware, batches, key, is_sharded=True)
        return self._cache[key]

    def compute_final_metrics(self) -> ClassificationMetrics:
        if self.state.data.has_eval_set:
            return self.compute_metrics(self.state.method.scored_output)
        empty = torch.empty(0, len(self.state.data.classes)), torch.empty(0, dtype=torch.int64)
        return self.state.method.get_internal_metrics() or ClassificationMetrics(*empty)

    def build_results(self, metrics: ClassificationMetrics) -> dict[str, Any]:
        """The content of results.json."""
        state, data, method, optim = self.state, self.state.data, self.state.method, self.state.settings.optim
        unlabeled_views = (1 + self.loader.config.strong_views) * method.uses_unlabeled
        return {
            "method": state.settings.method.label,
            "steps": state.progress.step,
            "images_per_step": optim.batch_size * (1 + optim.uratio * unlabeled_views),
            "seconds": round(state.progress.seconds, 1),
            "classes": data.classes,
            "labeled_counts": data.labeled_counts,
            **metrics.to_results(data.labeled_counts),
            "best_accuracy": None if metrics.accuracy is None else state.progress.best_accuracy,
            "confusion": metrics.count_confusions(),
            "unlabeled_prior": None,
            **(
                method.estimate_prior(self._predict_unlabeled, state.progress.temperature)
                if data.unlabeled_total
                else {}
            ),
            "unlabeled_counts": data.unlabeled_counts,
            **state.pseudo_labels.compute_metrics(data),
            "provenance": describe_provenance(state.settings, state.hardware.to_dict()),
            **method.results(),
        }

    def _predict_unlabeled(self, *keys: str) -> list[Tensor]:
        state, batches = self.state, self.loader.iter_unlabeled_batches(MAX_PRIOR_SAMPLES)
        distributed.broadcast_buffers(state.ema_model)
        return compute_outputs(state.ema_model, state.hardware, batches, [state.method.scored_output, *keys])
