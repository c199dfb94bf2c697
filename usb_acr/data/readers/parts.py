"""What the benchmark readers share: training and test sets that are read by index, and their split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from usb_acr.data.dataset import ArrayDataset, DatasetInfo, describe_split
from usb_acr.data.splits import Split, sample_split
from usb_acr.errors import UserError
from usb_acr.io.image_reader import read_images
from usb_acr.io.storage import ArrayAllocator
from usb_acr.io.view_spec import ViewSpec
from usb_acr.settings.registry import DatasetEntry
from usb_acr.settings.schema import Settings


@dataclass(frozen=True)
class Part:
    """A training or test set. It is read by index, so the images that a split omits cost nothing.

    Args:
        classes: The class names.
        labels: Class indices, [N], with -1 for an image that has none.
        images: A uint8 array [N, H, W, 3], or N paths.

    Example:
        >>> Part(["cat", "dog"], np.array([0, 1]), ["cat.jpg", "dog.jpg"])
    """

    classes: list[str]
    labels: np.ndarray
    images: np.ndarray | Sequence[Any]

    @staticmethod
    def from_files(files: Mapping[str, Sequence[str]]) -> "Part":
        labels = np.repeat(np.arange(len(files)), [len(paths) for paths in files.values()])
        return Part(list(files), labels, [path for paths in files.values() for path in paths])

    def read_images(self, indices: np.ndarray, settings: Settings) -> np.ndarray:
        if isinstance(self.images, np.ndarray) and self.images.shape[1] == settings.views.img_size:
            return self.images[indices]
        sources = [self.images[i] for i in indices]
        return read_images(sources, ViewSpec.from_settings(settings), ArrayAllocator.from_settings(settings)).images


class Benchmark(NamedTuple):
    train: Part
    test: Part
    split: Split
    includes_labeled: bool = False  # in the unlabeled set, whatever `include_lb_to_ulb` says

    def load_eval_set(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        is_test = settings.data.eval_split == "test"
        part = self.test if is_test else self.train
        if len(indices := np.arange(len(part.labels)) if is_test else self.split.validation) == 0:
            raise UserError("The evaluation set is empty. With eval_split validation, lower ulb_num_labels.")
        return part.read_images(indices, settings), part.labels[indices]

    def load_dataset(self, settings: Settings) -> ArrayDataset:
        eval_images, eval_labels = self.load_eval_set(settings)
        indices, labeled_count = np.concatenate(self.split[:2]), len(self.split.labeled)
        images = self.train.read_images(indices, settings)
        includes_labeled = settings.data.include_lb_to_ulb or self.includes_labeled
        info = DatasetInfo(
            self.train.classes,
            **describe_split(self.train.labels[indices], labeled_count, includes_labeled),
            eval_labels=eval_labels,
            content=(images[:labeled_count], images[0 if includes_labeled else labeled_count :], eval_images),
            views=ViewSpec.from_settings(settings),
            source_indices=indices,
        )
        return ArrayDataset(info, images, eval_images)


def split_by_class(train: Part, test: Part, settings: Settings) -> Benchmark:
    """Samples the long-tailed split that `settings` describe from `train`. `test` is evaluated.

    Raises:
        UserError: A class has fewer images than the split requests, or would have no label.

    Example:
        >>> split_by_class(train, test, settings).split.labeled
    """
    shuffle = np.random.RandomState(settings.run.seed).shuffle
    return Benchmark(train, test, sample_split(settings.split, train.labels, train.classes, shuffle))


def benchmark(
    read: Callable[[Settings], Benchmark],
    classes: int,
    optional_settings: tuple[str, ...] = ("ulb_profile", "eval_split"),
    **fields: Any,
) -> DatasetEntry:
    """Builds the registry entry of a fully labeled dataset.

    Args:
        read: From the settings to the result of `split_by_class`.
        classes: The number of classes.
        optional_settings: Those of `ulb_profile`, `eval_split` and `labeled_share` that apply to it.
        **fields: Further fields of `DatasetEntry`, such as `normalization`.

    Example:
        >>> train, test = (Part(["cat", "dog"], labels, images) for labels, images in arrays)
        >>> DATASETS.add("pets", benchmark(lambda settings: split_by_class(train, test, settings), classes=2))
    """
    return DatasetEntry(
        classes,
        load=lambda settings: read(settings).load_dataset(settings),
        load_eval_set=lambda settings: read(settings).load_eval_set(settings),
        optional_settings=("horizontal_flip", *optional_settings),
        **fields,
    )
