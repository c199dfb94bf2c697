"""A dataset that is split and ready to train on: its description, and its images."""

import zlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from usb_acr.errors import UserError
from usb_acr.io.view_spec import ViewSpec


@dataclass(frozen=True)
class DatasetInfo:
    """What a run knows about its data, whoever holds the images. Methods receive it when they are built."""

    classes: list[str]
    labels: np.ndarray  # [L]: of the labeled set
    is_unlabeled: np.ndarray  # [U]: false for the labeled images that the unlabeled set includes
    hidden_labels: np.ndarray  # [U]: -1 where unknown. They are reported, and never trained on
    eval_labels: np.ndarray
    content: tuple[Any, ...]  # arrays that change when the images do
    views: ViewSpec | None  # None for an evaluation transform that a `ViewSpec` cannot describe
    # Of the labeled, then the unlabeled images, in the dataset that was split.
    source_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    custom_transforms: str = ""  # a description of a caller's transforms, which no setting covers

    def __post_init__(self) -> None:
        if len(self.is_unlabeled) == 0:
            raise UserError("The unlabeled set is empty. Add unlabeled images, or set include_lb_to_ulb to true.")
        if len(self.labeled_counts) != len(self.classes):
            raise UserError(f"A label is {len(self.labeled_counts) - 1}. Set num_classes to more than that.")
        if empty := [self.classes[i] for i, count in enumerate(self.labeled_counts) if not count]:
            raise UserError(f"No labeled image for class {', '.join(empty)}. Each class needs one or more.")

    @cached_property
    def labeled_counts(self) -> list[int]:
        return np.bincount(self.labels, minlength=len(self.classes)).tolist()

    @property
    def unlabeled_counts(self) -> list[int] | None:
        labels = self.hidden_labels[self.is_unlabeled]
        return None if (labels < 0).any() else np.bincount(labels, minlength=len(self.classes)).tolist()

    @property
    def unlabeled_total(self) -> int:
        return int(self.is_unlabeled.sum())

    @property
    def unlabeled_start(self) -> int:
        """The row of `ArrayDataset.images` at which the unlabeled set starts: 0 if it includes the labeled."""
        return len(self.labels) + self.unlabeled_total - len(self.is_unlabeled)

    @property
    def has_eval_set(self) -> bool:
        return len(self.eval_labels) > 0

    @property
    def labeled_ids(self) -> np.ndarray:
        """[L], int64: identifiers that do not depend on the other images."""
        return self.source_indices[: len(self.labels)].astype(np.int64)

    @property
    def is_selected(self) -> np.ndarray:
        """[L]: true for images that were not sampled at random, and would bias a metric."""
        return np.zeros(len(self.labels), bool)

    @cached_property
    def checksum(self) -> int:
        """Covers the split, the labels that are read, and the images unless USB reads them from files."""
        checksum = zlib.crc32(self.custom_transforms.encode())
        for array in self.source_indices, self.is_unlabeled, self.labels, self.eval_labels, *self.content:
            if isinstance(array, np.ndarray) and array.dtype != object:
                checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
        return checksum

    def get_mismatch_hint(self, run_directory: Path) -> str:
        """What to do if the run in `run_directory` started with other data."""
        return "Restore them to resume it, or choose another save_name for a new run."

    def state_dict(self) -> dict[str, Any]:
        indices, labeled_count = torch.from_numpy(self.source_indices).int(), len(self.labels)
        return {
            "classes": self.classes,
            "labeled_counts": self.labeled_counts,
            "split": {"labeled": indices[:labeled_count], "unlabeled": indices[labeled_count:]},
            "data_checksum": self.checksum,
            "views": self.views and asdict(self.views),
        }


class ArrayDataset(NamedTuple):
    """Images are uint8, [N, H, W, 3], as arrays or `LazyImages`."""

    info: DatasetInfo
    images: Any  # each training image once: the labeled ones, then the unlabeled ones
    eval_images: Any

    @property
    def views(self) -> ViewSpec:
        assert self.info.views is not None
        return self.info.views


def describe_split(labels: np.ndarray, labeled_count: int, includes_labeled: bool) -> dict[str, Any]:
    """The first arguments of `DatasetInfo`, for training images of which the first are the labeled set."""
    start = 0 if includes_labeled else labeled_count
    is_unlabeled = np.arange(start, len(labels)) >= labeled_count
    return {"labels": labels[:labeled_count], "is_unlabeled": is_unlabeled, "hidden_labels": labels[start:]}
