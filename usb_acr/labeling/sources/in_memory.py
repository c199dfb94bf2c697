"""Labeled images as a caller provides them in Python, with the class names of any nested torch dataset."""

import copy
import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from usb_acr.errors import UserError
from usb_acr.io.class_names import group_by_class
from usb_acr.io.listing import ImageLister
from usb_acr.io.sources import get_image, list_sources
from usb_acr.labeling.sources.collection import ImagesByClass


def list_labeled_images(images: Any) -> ImagesByClass:
    """From class directories, a pair `(images, labels)`, or a dataset or list of `(image, label)`."""
    if isinstance(images, str | os.PathLike):
        classes = (lister := ImageLister()).list_classes(Path(images).expanduser())
        lister.report_skipped_files()
        return classes
    if isinstance(images, Iterator | IterableDataset):
        images = list(images)
    if isinstance(images, tuple) and len(images) == 2:
        sources, columns = list_sources(images[0]), list(getattr(images[1], "columns", []))  # of a DataFrame
        labels = list(map(_convert_to_scalar, np.asarray(images[1]) if columns else images[1]))
        names = [columns[label] for label in labels] if len(columns) > 1 else labels
    elif isinstance(images, Dataset | list) and len(images) and _is_pair(images[0]):  # type: ignore[arg-type]
        labels, names = _read_dataset_labels(images)
        sources = [partial(get_image, images, i) for i in range(len(labels))]
    else:
        raise UserError("Give labeled images as (images, labels), a dataset of (image, label), or a directory.")
    if len(sources) != len(labels):
        raise UserError(f"There are {len(sources)} images but {len(labels)} labels. Give each image one label.")
    keys = [(0, label) if isinstance(label, int | float) else (1, str(label)) for label in labels]
    return group_by_class((names[i], [sources[i]]) for i in sorted(range(len(keys)), key=keys.__getitem__))


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) > 1 and not isinstance(item[1], Image.Image)


def _convert_to_scalar(label: Any) -> Any:
    """A Python number or string. A one-hot row gives the index of its 1."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, list | tuple):
        return label
    if len(label) == 1:
        return _convert_to_scalar(label[0])
    if label.count(1) != 1 or label.count(0) != len(label) - 1:
        raise UserError(f"The label {label} is neither a class nor a one-hot row. Give each image one class.")
    return label.index(1)


def _read_dataset_labels(dataset: Any) -> tuple[list[Any], list[Any]]:
    """Each item's label as the dataset returns it, and its class name."""
    if isinstance(dataset, ConcatDataset):  # each member may number its classes differently
        members = [_read_dataset_labels(member) for member in dataset.datasets if member]
        labels, names = ([value for member in members for value in member[i]] for i in range(2))
        if len({isinstance(name, str) for name in names}) > 1:
            raise UserError("Only part of the ConcatDataset has class names. Give it as (images, labels).")
        return labels, names
    pairs = [_trace_label(dataset, i) for i in range(len(dataset))]
    labels, names = map(list, zip(*pairs, strict=True))
    # A wrapper or a `target_transform` that only renumbers the classes keeps the names. Merging does not.
    are_indices = all(isinstance(label, int) and label >= 0 for label in labels)
    has_names = are_indices and None not in names and len(set(pairs)) == len(set(names))
    keeps_names = has_names and (len(set(pairs)) == len(set(labels)) or _contains_concatenation(dataset))
    return labels, names if keeps_names else labels


def _trace_label(dataset: Any, index: int) -> tuple[Any, Any]:
    """An item's label, and its class name in the innermost dataset, or None."""
    if isinstance(dataset, ConcatDataset):
        member = bisect_right(dataset.cumulative_sizes, index)
        return _trace_label(dataset.datasets[member], index - [0, *dataset.cumulative_sizes][member])
    if type(dataset) is Subset:
        return _trace_label(dataset.dataset, dataset.indices[index])
    if hasattr(dataset, "classes"):
        label = _convert_to_scalar(dataset[index][1])
        return label, _find_class_name(dataset, index, label)
    attributes = getattr(dataset, "__dict__", {})
    nested = {name: x for name, x in attributes.items() if isinstance(x, Dataset) and _has_class_names(x)}
    if not nested:
        return _convert_to_scalar(dataset[index][1]), None
    # A wrapper may reorder or filter, so record which nested item it reads.
    wrapper, accesses = copy.copy(dataset), list[tuple[Any, int]]()
    vars(wrapper).update({name: _AccessRecorder(inner, accesses) for name, inner in nested.items()})
    label = _convert_to_scalar(wrapper[index][1])
    if len(accesses) != 1:
        hint = "Give it `classes`, the name of each label."
        raise UserError(f"The labels of {type(dataset).__name__} cannot be matched to its nested dataset's. {hint}")
    return label, _trace_label(*accesses[0])[1]


def _find_class_name(dataset: Any, index: int, label: Any) -> Any:
    if hasattr(dataset, "samples") and hasattr(dataset, "root"):  # an ImageFolder, whose samples users edit
        path, label = dataset.samples[index]
        directory = Path(path).is_relative_to(dataset.root) and Path(path).relative_to(dataset.root).parts[0]
        if directory and directory in dataset.classes:
            return directory
    elif getattr(dataset, "target_transform", None):
        label = _convert_to_scalar(dataset.targets[index]) if hasattr(dataset, "targets") else None
    return dataset.classes[label] if isinstance(label, int) and 0 <= label < len(dataset.classes) else None


def _list_nested_datasets(dataset: Any) -> list[Any]:
    attributes = getattr(dataset, "__dict__", {})
    return [x for x in (*attributes.values(), *attributes.get("datasets", ())) if isinstance(x, Dataset)]


def _has_class_names(dataset: Any) -> bool:
    return hasattr(dataset, "classes") or any(map(_has_class_names, _list_nested_datasets(dataset)))


def _contains_concatenation(dataset: Any) -> bool:
    """If so, one label may denote several classes."""
    nested = _list_nested_datasets(dataset)
    return isinstance(dataset, ConcatDataset) or any(map(_contains_concatenation, nested))


class _AccessRecorder:
    """A proxy of `dataset` that appends each access to `accesses`."""

    def __init__(self, dataset: Any, accesses: list[tuple[Any, int]]) -> None:
        self._dataset, self._accesses = dataset, accesses

    def __getitem__(self, index: int) -> Any:
        self._accesses.append((self._dataset, int(index) % len(self._dataset)))
        return self._dataset[index]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)
