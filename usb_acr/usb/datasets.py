"""Building USB's `dataset_dict`: from this package's arrays, from USB's readers, or from a caller's datasets."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from semilearn.core.utils import get_dataset
from semilearn.datasets import utils as usb_splits
from semilearn.datasets.augmentation import RandAugment
from semilearn.datasets.cv_datasets.datasetbase import BasicDataset
from torch.utils.data import DataLoader, Subset
from torchvision import transforms

from usb_acr.builder import ArraySource, DatasetReader, build_batch_config
from usb_acr.data.data_loader import BatchLoader
from usb_acr.data.dataset import ArrayDataset, DatasetInfo
from usb_acr.data.registry import MISSING_DATA
from usb_acr.data.splits import sample_split
from usb_acr.errors import UserError
from usb_acr.io.view_spec import ViewSpec
from usb_acr.settings.registry import DATASETS, METHODS
from usb_acr.settings.schema import Settings
from usb_acr.training.distributed import run_local_rank_zero_first
from usb_acr.training.hardware import Hardware
from usb_acr.usb.arguments import build_args
from usb_acr.usb.batches import iter_labeled_pairs
from usb_acr.usb.loaders import ALGORITHM_BY_STRONG_VIEWS, LOADER_KEYS, LoaderDictAdapter, build_usb_loaders
from usb_acr.usb.registry import SPLIT_BY_CLASS
from usb_acr.usb.workarounds import patch_attribute, seed_everything


@dataclass(frozen=True)
class UsbDataSource:
    datasets: dict[str, Any]
    info: DatasetInfo
    arrays: ArraySource | None = None  # where the datasets are views of them
    provided_unlabeled: Any = None  # as a caller provided it, which may be a Subset of the one in `datasets`

    def hide_labels(self, settings: Settings) -> Self:
        """With a copy of the unlabeled set that gives the method's strong views, and no labels."""
        unlabeled = copy.copy(self.datasets["train_ulb"])
        unlabeled.alg = ALGORITHM_BY_STRONG_VIEWS[METHODS[settings.method.name].strong_views]
        unlabeled.targets = np.full(len(unlabeled), -1)
        return replace(self, datasets={**self.datasets, "train_ulb": unlabeled})

    def build_loader(self, settings: Settings, hardware: Hardware, get_net: Callable[[], Any]) -> BatchLoader:
        if self.arrays and settings.views.feed == "device":
            return self.arrays.build_loader(settings, hardware, get_net)
        config = build_batch_config(settings)
        loaders = build_usb_loaders(self.datasets, settings, config, hardware.device)
        return LoaderDictAdapter(loaders, self.datasets, self.info, config, hardware.device)


class SharedArrayDataset(BasicDataset):
    def __deepcopy__(self, memo: object) -> Self:
        """USB's algorithms copy a dataset to give it other transforms. Its images may be huge."""
        return copy.copy(self)


def load_datasets(settings: Settings, read: DatasetReader | None = None) -> UsbDataSource:
    if not DATASETS[settings.data.dataset].load:
        return run_local_rank_zero_first(lambda: _read_with_usb(settings)).hide_labels(settings)
    arrays = ArraySource(settings, read)
    return UsbDataSource(_wrap_dataset(arrays.dataset), arrays.info, arrays).hide_labels(settings)


def iter_eval_batches(settings: Settings) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Of a dataset that USB reads. It does not look up the method, so it needs no plugin."""
    dataset = _read_with_usb(settings).datasets["eval"]
    loader = DataLoader(dataset, settings.run.eval_batch_size, num_workers=settings.hardware.num_workers)
    return iter_labeled_pairs(loader, torch.device("cpu"))


def replace_datasets(settings: Settings, provided: Mapping[str, Any], previous: UsbDataSource | None) -> UsbDataSource:
    """The data of a run in which a caller may have replaced some of the `previous` datasets."""
    old = previous.datasets if previous else {}
    new: dict[str, Any] = {key: old.get(key) if provided.get(key) is None else provided[key] for key in LOADER_KEYS}
    if previous and all(new[key] is old[key] or new[key] is previous.provided_unlabeled for key in new):
        return previous
    if any(dataset is None for dataset in new.values()):
        raise UserError(f"A run needs loaders of datasets under {', '.join(LOADER_KEYS)}. {MISSING_DATA}")
    if settings.net.freeze_backbone or settings.net.uses_label_propagation:
        raise UserError("freeze_backbone and the estimator graph take no data loaders. Use usb_acr.train.")
    sampled = np.arange(len(new["train_ulb"]))
    while isinstance(subset := new["train_ulb"], Subset):  # its batches hold indices into the whole dataset
        new["train_ulb"], sampled = subset.dataset, np.asarray(subset.indices)[sampled]
    labeled, unlabeled, evaluation = new.values()
    images: Any = getattr(labeled, "data", None), getattr(unlabeled, "data", [])[: len(labeled)]
    starts_with_labeled = images[0] is not None and np.array_equal(*images)  # as from `split_ssl_data`
    stages = (
        (labeled, "transform"),
        (unlabeled, "transform"),
        (unlabeled, "strong_transform"),
        (evaluation, "transform"),
    )
    description = re.sub(r" at 0x\w+", "", repr([getattr(*stage, None) for stage in stages]))
    classes, rows = previous.info.classes if previous else _number_classes(settings), np.arange(len(unlabeled))
    info = _describe_datasets(new, classes, rows >= len(labeled) * starts_with_labeled, custom_transforms=description)
    if previous and unlabeled is old["train_ulb"]:
        info = replace(info, is_unlabeled=previous.info.is_unlabeled, hidden_labels=previous.info.hidden_labels)
    info = replace(info, is_unlabeled=info.is_unlabeled & np.isin(rows, sampled))
    return UsbDataSource(new, info, provided_unlabeled=provided.get("train_ulb"))


def wrap_arrays(images: Any, labels: np.ndarray, spec: ViewSpec, class_count: int, *steps: Any) -> BasicDataset:
    """A dataset of USB's kind, which applies the augmentation `steps` and then normalizes."""
    transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(spec.mean, spec.std)])
    return SharedArrayDataset("fixmatch", images, labels, class_count, transform=transform)


def _wrap_dataset(dataset: ArrayDataset) -> dict[str, Any]:
    """With the transforms that USB gives CIFAR."""
    info, spec = dataset.info, dataset.views
    crop = transforms.RandomCrop(spec.size, spec.padding, padding_mode="reflect")
    weak = spec, len(info.classes), crop, transforms.RandomHorizontalFlip(0.5 * spec.flip)
    unlabeled = wrap_arrays(dataset.images[info.unlabeled_start :], info.hidden_labels, *weak)
    steps = unlabeled.transform.transforms
    unlabeled.is_ulb, unlabeled.strong_transform = True, transforms.Compose([*steps[:2], RandAugment(3, 5), *steps[2:]])
    return {
        "train_lb": wrap_arrays(dataset.images[: len(info.labels)], info.labels, *weak),
        "train_ulb": unlabeled,
        "eval": wrap_arrays(dataset.eval_images, info.eval_labels, spec, len(info.classes)),
        "test": None,
    }


def _read_with_usb(settings: Settings) -> UsbDataSource:
    """USB reads the images, but the split is sampled here: validated, never stale, and not written into USB."""
    numbers, source_indices = _number_classes(settings), [np.empty(0, np.int64)]

    def sample_indices(_: Any, images: Any, labels: np.ndarray, *__: Any, **___: Any) -> tuple[np.ndarray, ...]:
        source_indices.extend(indices := sample_split(settings.split, labels, numbers, np.random.shuffle)[:2])
        return indices

    seed_everything(settings.run.seed)
    args, name, directory = build_args(settings), settings.data.dataset, settings.data.data_dir
    try:
        with patch_attribute(usb_splits, "sample_labeled_unlabeled_data", sample_indices):
            datasets = get_dataset(
                args, "fixmatch", name, args.num_labels, len(numbers), directory, args.include_lb_to_ulb
            )
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot read or download {name} in {directory}: {error}. Check data_dir.") from None

    labeled, unlabeled = datasets["train_lb"], datasets["train_ulb"]
    classes = [str(each) for each in getattr(labeled, "classes", numbers)]
    if len(classes) != len(numbers):
        raise UserError(f"{name} in {directory} has {len(classes)} classes. Set num_classes to that.")
    if name in SPLIT_BY_CLASS:  # the labeled images come first
        is_unlabeled = np.arange(len(unlabeled)) >= len(labeled) * args.include_lb_to_ulb
    else:  # the images are paths
        is_unlabeled = ~np.isin(unlabeled.data, labeled.data)
    info = _describe_datasets(datasets, classes, is_unlabeled, source_indices=np.concatenate(source_indices))
    return UsbDataSource(datasets, info)


def _describe_datasets(
    datasets: Mapping[str, Any], classes: list[str], is_unlabeled: np.ndarray, **fields: Any
) -> DatasetInfo:
    labeled, unlabeled, evaluation = (datasets[key] for key in LOADER_KEYS)
    targets = getattr(unlabeled, "targets", None)
    hidden_labels = np.full(len(unlabeled), -1) if targets is None else np.asarray(targets, np.int64)
    content = tuple(getattr(datasets[key], "data", None) for key in LOADER_KEYS)
    labels = _read_labels(labeled), is_unlabeled, hidden_labels, _read_labels(evaluation)
    return DatasetInfo(classes, *labels, content, _infer_view_spec(evaluation), **fields)


def _read_labels(dataset: Any) -> np.ndarray:
    targets = getattr(dataset, "targets", None)
    return np.asarray([int(dataset[i]["y_lb"]) for i in range(len(dataset))] if targets is None else targets)


def _infer_view_spec(dataset: Any) -> ViewSpec | None:
    """None if the dataset's transform does more than a `ViewSpec` can describe."""
    steps = {type(step): step for step in getattr(getattr(dataset, "transform", None), "transforms", [None])}
    known = transforms.Resize, transforms.CenterCrop, transforms.Normalize
    resize, crop, normalize = (steps.pop(each, None) for each in known)
    if list(steps) != [transforms.ToTensor] or not len(dataset):
        return None
    size = dataset[0]["x_lb"].shape[-1]
    mean, std = (normalize.mean, normalize.std) if normalize else (0, 1)
    mean, std = (tuple(np.broadcast_to(values, 3).tolist()) for values in (mean, std))
    return ViewSpec(size, mean, std, centre_crop=size / int(np.min(resize.size)) if resize and crop else 1.0)


def _number_classes(settings: Settings) -> list[str]:
    return [str(label) for label in range(settings.data.num_classes or 0)]
