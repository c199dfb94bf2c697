"""Classification metrics, and the calibration of probabilities."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cross_entropy

SHOT_FRACTION = 0.3  # of the classes are many-shot, and as many are few-shot
Z_95 = 1.96
TEMPERATURES = torch.logspace(-1, 1, 101)


def argsort_descending(values: ArrayLike) -> np.ndarray:
    """Ties keep their order."""
    return np.argsort(-np.asarray(values), kind="stable")


def compute_effective_size(support: np.ndarray) -> float:
    """The sample size of a mean over classes: their number times their harmonic mean size."""
    return len(support) ** 2 / (1 / support).sum()


def compute_precision_recall(labels: np.ndarray, predictions: np.ndarray, class_count: int, empty: float) -> Any:
    """Precision, recall, F1 and support, each [class_count]. A ratio with a zero denominator is `empty`."""
    from sklearn.metrics import precision_recall_fscore_support  # slow to import, and prediction needs none

    if len(labels) == 0:
        return *np.full((3, class_count), empty), np.zeros(class_count, int)
    options = {"labels": np.arange(class_count), "average": None, "zero_division": empty}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few images in each class are normal
        *ratios, support = precision_recall_fscore_support(labels, predictions, **options)
    return *ratios, support.astype(int)


class ClassificationMetrics:
    """Of `logits` [N, C] against `labels` [N]. A class with no image is left out of every mean."""

    source = "held-out images"

    def __init__(self, logits: Tensor, labels: Tensor) -> None:
        self.logits, self.labels, self.loss = logits, labels, cross_entropy(logits, labels).item()
        truth, self.predictions = labels.numpy(), logits.argmax(1).numpy()
        self.accuracy = float(np.mean(truth == self.predictions)) if len(truth) else None
        by_class = compute_precision_recall(truth, self.predictions, logits.shape[1], empty=0)
        self.precision, self.recall, self.f1, self.support = by_class
        self.is_present = self.support > 0

    def to_log_dict(self, prefix: str) -> dict[str, Any]:
        """Under the keys of metrics.jsonl, which are USB's."""
        precision, recall, f1 = (float(x[self.is_present].mean()) for x in (self.precision, self.recall, self.f1))
        values = {"loss": self.loss, "top-1-acc": self.accuracy, "balanced_acc": recall}
        values |= {"precision": precision, "recall": recall, "F1": f1}
        return {f"{prefix}/{name}": value for name, value in values.items()}

    def to_results(self, labeled_counts: Sequence[int]) -> dict[str, Any]:
        """Under the keys of results.json, with None for what could not be evaluated."""
        ranked = argsort_descending(labeled_counts)
        edge = max(1, round(SHOT_FRACTION * len(ranked)))
        groups = {"many": ranked[:edge], "medium": ranked[edge:-edge], "few": ranked[-edge:]}
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self._average_recall(ranked),
            "balanced_accuracy_interval": self.compute_interval(),
            "scored_by": self.source,
            "per_class_accuracy": [self._average_recall(np.array([label])) for label in range(len(ranked))],
            "scored_counts": self.support.tolist(),
            **{name: self._average_recall(classes) for name, classes in groups.items()},
        }

    def compute_interval(self) -> list[float] | None:
        """A 95% interval of the balanced accuracy: Agresti and Coull's, with a continuity correction."""
        if not self.is_present.any():
            return None
        size = compute_effective_size(self.support[self.is_present])
        low, high = (recall[self.is_present].mean() for recall in (self.recall, self.estimate_upper_recall()))
        return [_compute_bound(low, size, side=-1), _compute_bound(high, size, side=1)]

    def estimate_upper_recall(self) -> np.ndarray:
        """[C]: what the interval's upper bound is computed from. A pessimistic estimator overrides it."""
        return self.recall

    def count_confusions(self) -> list[list[int]]:
        """A sparse confusion matrix: [true class, predicted class, count] for each pair that occurs."""
        pairs = np.stack([self.labels.numpy(), self.predictions], axis=1)
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()

    def fit_temperature(self) -> float:
        """The divisor of the logits that maximizes the class-balanced likelihood of the labels.

        As in Platt scaling, one label in N + 2 is assumed wrong, so a few correct ones imply no certainty.
        """
        options: Any = {"reduction": "none", "label_smoothing": 1 / (len(self.labels) + 2)}
        weights = 1 / self.labels.bincount()[self.labels]
        losses = [weights @ cross_entropy(self.logits / each, self.labels, **options) for each in TEMPERATURES]
        return TEMPERATURES[torch.stack(losses).argmin()].item()

    def _average_recall(self, classes: np.ndarray) -> float | None:
        present = np.sort(classes[self.is_present[classes]])
        return float(self.recall[present].mean()) if len(present) else None


def _compute_bound(proportion: float, size: float, side: int) -> float:
    padded = size + Z_95**2
    center = (proportion * size + Z_95**2 / 2) / padded
    margin = Z_95 * np.sqrt(center * (1 - center) / padded) + 0.5 / size
    return float(np.clip(center + side * margin, 0, 1))
