"""Long-tailed splits of a labeled dataset into labeled and unlabeled images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from usb_acr.errors import UserError
from usb_acr.settings.sections import SplitSettings

Shuffle = Callable[[np.ndarray], None]

PROFILES: dict[str, Callable[[list[int]], list[int]]] = {
    "consistent": lambda tail: tail,
    "uniform": lambda tail: [tail[0]] * len(tail),
    "reversed": lambda tail: tail[::-1],
    "middle": lambda tail: tail[::2][::-1] + tail[1::2],
    "head_tail": lambda tail: tail[1::2] + tail[::2][::-1],
}


class Split(NamedTuple):
    """Disjoint indices into a dataset, class by class. `validation` is a balanced set of the remainder."""

    labeled: np.ndarray
    unlabeled: np.ndarray
    validation: np.ndarray


def compute_long_tail(head: int, ratio: float, class_count: int) -> list[int]:
    """Counts that fall geometrically from `head` to `head / ratio`, rounded exactly as USB rounds them."""
    decay = np.power(1 / ratio, 1 / (class_count - 1))
    return [*(int(head * np.power(decay, rank)) for rank in range(class_count - 1)), int(head / ratio)]


def compute_labeled_counts(split: SplitSettings, class_count: int) -> list[int]:
    return _compute_usb_counts("num_labels", split.num_labels, split.lb_imb_ratio, class_count)


def compute_unlabeled_counts(split: SplitSettings, class_count: int) -> list[int] | None:
    """None stands for every image that is not labeled."""
    if split.ulb_num_labels is None:
        if split.ulb_profile or split.ulb_imb_ratio != 1:
            raise UserError("Set ulb_num_labels, the number of unlabeled images in the largest class.")
        return None
    if split.ulb_profile is None:
        return _compute_usb_counts("ulb_num_labels", split.ulb_num_labels, split.ulb_imb_ratio, class_count)
    ratio = split.lb_imb_ratio if split.ulb_imb_ratio == 1 else split.ulb_imb_ratio
    counts = PROFILES[split.ulb_profile](compute_long_tail(split.ulb_num_labels, abs(ratio), class_count))
    return counts if split.lb_imb_ratio > 0 else counts[::-1]  # a profile follows the labeled ranks


def sample_split(split: SplitSettings, labels: np.ndarray, classes: Sequence[str], shuffle: Shuffle) -> Split:
    """With `RandomState(seed).shuffle`, this is USB's split for that seed, index for index."""
    labeled_counts = compute_labeled_counts(split, len(classes))
    unlabeled_counts = compute_unlabeled_counts(split, len(classes))
    labeled, unlabeled, remainders = [], [], []
    for label, (name, count) in enumerate(zip(classes, labeled_counts, strict=True)):
        shuffle(members := np.flatnonzero(labels == label))
        extra = max(0, len(members) - count) if unlabeled_counts is None else unlabeled_counts[label]
        if count == 0:
            raise UserError(f"Class {name} would have no labeled image. Raise num_labels or lower lb_imb_ratio.")
        if count + extra > len(members):
            raise UserError(
                f"The split requests {count} labeled and {extra} unlabeled images of class {name}, "
                f"which has {len(members)}. Lower num_labels or ulb_num_labels."
            )
        labeled.append(members[:count])
        unlabeled.append(members[count : count + extra])
        remainders.append(members[count + extra :])
    validation = [members[: min(map(len, remainders))] for members in remainders]
    return Split(*map(np.concatenate, (labeled, unlabeled, validation)))


def sample_fraction(labels: np.ndarray, classes: Sequence[str], fraction: float, shuffle: Shuffle) -> Split:
    """Labels the same fraction of every class, and at least one image. The rest are unlabeled."""
    if fraction > 1:
        raise UserError(f"num_labels exceeds the dataset's {len(labels)} images. Lower it.")
    labeled, unlabeled = [], []
    for label, name in enumerate(classes):
        if len(members := np.flatnonzero(labels == label)) == 0:
            raise UserError(f"Class {name} has no training image. Check that the dataset is complete.")
        shuffle(members)
        count = max(1, round(fraction * len(members)))
        labeled.append(members[:count])
        unlabeled.append(members[count:])
    return Split(np.concatenate(labeled), np.concatenate(unlabeled), np.empty(0, np.int64))


def _compute_usb_counts(key: str, count: int, ratio: float, class_count: int) -> list[int]:
    """USB's rule: at ratio 1 `count` is a total, else the largest count. A negative ratio reverses."""
    if ratio != 1:
        return compute_long_tail(count, abs(ratio), class_count)[:: 1 if ratio > 0 else -1]
    if count % class_count:
        raise UserError(
            f"At an imbalance ratio of 1, {key} is a total, and {count} does not divide among "
            f"{class_count} classes. Use a multiple of {class_count}."
        )
    return [count // class_count] * class_count
