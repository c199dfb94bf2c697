"""Cross-validation within one run: an extra linear head for each fold of the labels."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from usb_acr.data.dataset import DatasetInfo
from usb_acr.data.sampler import hash_to_uniform
from usb_acr.methods.acr.method import DualHeadNet
from usb_acr.methods.label_propagation.probe import disable_autocast
from usb_acr.training.metrics import ClassificationMetrics

FOLD_COUNT = 5


class FoldHeadsNet(DualHeadNet):
    """A probe with a balanced head, and another for each fold. `logits_of_heads` is [N, 1 + folds, C]."""

    def __init__(self, probe: Any, num_classes: int, fold_count: int) -> None:
        super().__init__(probe, num_classes)
        self.fold_heads = nn.ModuleList(nn.Linear(probe.num_features, num_classes) for _ in range(fold_count))
        probe.classifier.requires_grad_(False)  # the graph replaces the standard head

    @property
    def heads(self) -> list[Any]:
        return [self.balanced, *self.fold_heads]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        out, biases = self.backbone(images), torch.cat([head.bias for head in self.heads])
        with disable_autocast(images.device):
            logits = nn.functional.linear(out["feat"], self.concatenate_weights(), biases)
        logits = logits.unflatten(1, (len(self.heads), -1))
        return out | {"logits": logits[:, 0], "logits_standard": logits[:, 0], "logits_of_heads": logits}

    def get_linear_heads(self) -> dict[str, nn.Module | None]:
        return dict.fromkeys(["logits", "logits_standard"], self.balanced)

    def concatenate_weights(self) -> Tensor:
        return torch.cat([head.weight for head in self.heads])


class CrossValidationMetrics(ClassificationMetrics):
    """Of the out-of-fold predictions under the mask `is_evaluated`. `rows` index the labeled images."""

    source = "cross-validation"

    def __init__(self, logits: Tensor, labels: Tensor, rows: Tensor, is_evaluated: np.ndarray) -> None:
        super().__init__(logits[is_evaluated], labels[is_evaluated])
        self.out_of_fold, self.is_evaluated = {"logits": logits, "labels": labels, "rows": rows}, is_evaluated

    @classmethod
    def from_checkpoint(cls, saved: dict[str, Any]) -> Self | None:
        if not (out_of_fold := saved["out_of_fold"]):
            return None
        return cls(**out_of_fold, is_evaluated=np.isin(out_of_fold["rows"], saved["cross_validated"]["rows"]))

    def state_dict(self) -> dict[str, Any]:
        evaluated = {name: tensor[self.is_evaluated] for name, tensor in self.out_of_fold.items()}
        return {"out_of_fold": self.out_of_fold, "cross_validated": evaluated}

    def estimate_upper_recall(self) -> np.ndarray:
        """A fold's head lacked some labels: half, of a class that has two. Errors may fall with their root."""
        used_fraction = 1 - np.maximum(1 / FOLD_COUNT, 1 / self.support.clip(min=1))
        return 1 - (1 - self.recall) * np.sqrt(used_fraction)


def assign_folds(data: DatasetInfo, fold_count: int, seed: int) -> np.ndarray:
    """Each labeled image's fold, stratified by class. A class's only label is in none, -1.

    Selected images come last in their class, so adding some does not change the folds of the others.
    """
    labels, is_selected = data.labels, data.is_selected
    if not fold_count:
        return np.full(len(labels), -1)
    order = np.lexsort([hash_to_uniform(data.labeled_ids, seed), is_selected, labels])
    rank_in_class = order.argsort() - np.searchsorted(labels[order], labels)
    first_fold = np.searchsorted(np.unique(labels[~is_selected]), labels)  # a new class shifts no other's
    return np.where(np.array(data.labeled_counts)[labels] > 1, (rank_in_class + first_fold) % fold_count, -1)


def mask_unbiased(data: DatasetInfo, rows: np.ndarray) -> np.ndarray:
    """Which of these labeled images to evaluate: a selected one only if its class has no other here."""
    labels, is_selected = data.labels[rows], data.is_selected[rows]
    return ~is_selected | ~np.isin(labels, labels[~is_selected])
