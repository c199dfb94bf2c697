"""A log of the pseudo-labels that a method trained on. Training never reads it."""

import math
from typing import Any

import torch
from torch import Tensor

from usb_acr.data.dataset import DatasetInfo
from usb_acr.training.distributed import Gather, all_gather
from usb_acr.training.metrics import compute_precision_recall


class PseudoLabelLog:
    """The last pseudo-label of each image in the unlabeled set.

    An entry packs the step above the label, so the largest is the latest, also among several processes.
    """

    def __init__(self, image_count: int, class_count: int, device: torch.device) -> None:
        self.class_count = class_count
        storage = "cpu" if device.type == "mps" else device  # mps cannot reduce int64 before torch 2.13
        self.entries = torch.zeros(image_count, dtype=torch.int64, device=storage)  # 0: not sampled yet

    def record(self, indices: Tensor, labels: Tensor, step: Tensor) -> None:
        """A label is -1 where the image was masked out."""
        entries, device = (step + 1) * (self.class_count + 1) + labels + 1, self.entries.device
        self.entries.scatter_reduce_(0, indices.to(device), entries.to(device), "amax")

    def merge_ranks(self, gather: Gather = all_gather) -> Tensor:
        return torch.stack(gather(self.entries.cpu())).amax(0)

    def compute_metrics(self, data: DatasetInfo) -> dict[str, Any]:
        """Precision and recall by class, over the sampled unlabeled images whose true class is known."""
        entries = self.merge_ranks().numpy()
        if not (is_known := (entries > 0) & data.is_unlabeled & (data.hidden_labels >= 0)).any():
            return {}
        labels = entries[is_known] % (self.class_count + 1) - 1
        ratios = compute_precision_recall(data.hidden_labels[is_known], labels, self.class_count, math.nan)
        precision, recall = ([None if math.isnan(x) else x for x in each.tolist()] for each in ratios[:2])
        return {"pseudo_label_precision": precision, "pseudo_label_recall": recall}
