"""ImageNet-127: ImageNet-1k with its classes merged into 127 WordNet groups.

The grouping in imagenet127.csv is from Huh, Agrawal and Efros, "What makes ImageNet good for transfer
learning?" (2016). Its `ilsvrc_id` is a class's label in the downsampled ImageNet batches.
"""

import csv
import math
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from usb_acr.console import print_notice
from usb_acr.data.readers.parts import Benchmark, Part, benchmark
from usb_acr.data.splits import sample_fraction
from usb_acr.errors import UserError
from usb_acr.io.listing import ImageLister
from usb_acr.io.storage import ArrayAllocator
from usb_acr.settings.schema import Settings

TRAINING_IMAGES = 1_281_167


def read_imagenet127(settings: Settings) -> Benchmark:
    train, test = _find_parts(Path(settings.data.data_dir), settings.views.img_size)
    if len(train.labels) != TRAINING_IMAGES:
        print_notice(f"This ImageNet has {len(train.labels):,} training images, not {TRAINING_IMAGES:,}.")
    fraction = settings.data.labeled_share or settings.split.num_labels / len(train.labels)
    shuffle = np.random.RandomState(settings.run.seed).shuffle
    return Benchmark(train, test, sample_fraction(train.labels, train.classes, fraction, shuffle))


def _find_parts(data_dir: Path, size: int) -> tuple[Part, Part]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    groups = np.array([int(row["group"]) for row in rows])
    names = [rows[first]["group_name"] for first in np.unique(groups, return_index=True)[1]]
    for root in data_dir / "imagenet127", data_dir / "imagenet", data_dir:
        if batches := _find_batch_files(root, "train_data_batch_*", size):
            if not (val := _find_batch_files(root, "val_data*", size)):
                raise UserError(f"{root} has training batches, but no val_data. Unpack it there too.")
            return BatchFiles.from_paths(batches, groups, names), BatchFiles.from_paths(val, groups, names)
        if (root / "train").is_dir():
            group_names = {row["wnid"]: names[group] for row, group in zip(rows, groups, strict=True)}
            train, test = (_merge_classes(root / part, group_names, names) for part in ("train", "val"))
            if train.classes != test.classes:
                raise UserError(f"train/ and val/ in {root} must have the same class directories.")
            return train, test
    raise UserError(
        f"ImageNet is not in {data_dir / 'imagenet127'}, and cannot be downloaded without an account. Put "
        "the downsampled batches there (train_data_batch_1 to 10, and val_data), or train/ and val/."
    )


def _merge_classes(directory: Path, group_names: dict[str, str], names: list[str]) -> Part:
    files = ImageLister().list_classes(directory)
    if not (unknown := sorted(files.keys() - group_names.keys())):
        grouped: dict[str, list[str]] = {name: [] for name in names}
        for wnid, paths in files.items():
            grouped[group_names[wnid]] += paths
        return Part.from_files(grouped)
    if len(files) != len(names):  # USB expects them to be merged already
        raise UserError(f"{directory / unknown[0]} is not one of ImageNet-1k's classes, such as n01440764.")
    return Part.from_files(files)


def _find_batch_files(root: Path, pattern: str, size: int) -> list[Path]:
    """In `root`, or in the directories that the archives unpack to, such as Imagenet64_train_npz."""
    found = [path for glob in (pattern, f"*/{pattern}") for path in root.glob(glob) if path.is_file()]
    found = [path for path in found if path.suffix in ("", ".npz")]
    found = [path for path in found if path.parent != root and str(size) in path.parent.name] or found
    if len({path.stem for path in found}) < len(found):
        raise UserError(f"{root} holds more than one copy of {pattern}. Keep the one of {size} px there.")
    return sorted(found, key=lambda path: (len(path.stem), path.stem))


@dataclass(frozen=True)
class BatchFiles(Part):
    """`images` are batch files. One is open at a time, so the dataset is never held twice."""

    @classmethod
    def from_paths(cls, paths: list[Path], groups: np.ndarray, names: list[str]) -> Self:
        labels = np.concatenate([_read_array(path, "labels") for path in paths])
        if not np.isin(labels, range(1, len(groups) + 1)).all():
            raise UserError(f"The batches in {paths[0].parent} have labels outside 1 to {len(groups)}.")
        return cls(names, groups[labels - 1], paths)

    def read_images(self, indices: np.ndarray, settings: Settings) -> np.ndarray:
        size, first = settings.views.img_size, 0
        images = ArrayAllocator.from_settings(settings).allocate((len(indices), size, size, 3), np.uint8)
        for path in self.images if len(indices) else ():
            rows = _read_array(path, "data")
            side = math.isqrt(rows.shape[1] // 3)
            if side < size:
                raise UserError(f"{path} has images of {side} px, and img_size is {size}. Get larger batches.")
            batch = Part(self.classes, self.labels, rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1))
            requested = np.flatnonzero((first <= indices) & (indices < first + len(rows)))
            images[requested] = batch.read_images(indices[requested] - first, settings)
            first += len(rows)
        return images


def _read_array(path: Path, key: str) -> np.ndarray:
    with path.open("rb") as file:
        try:
            batch = np.load(file) if path.suffix else _ArrayUnpickler(file, encoding="latin1").load()
            return np.asarray(batch[key])
        except Exception as error:  # a corrupt zip or pickle can raise nearly anything
            raise UserError(f"{path} is not a downsampled ImageNet batch ({error}). Unpack it again.") from None


class _ArrayUnpickler(pickle.Unpickler):
    """Any other pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.split(".")[0] == "numpy" and name in _ARRAY_CONSTRUCTORS
        if not (is_numpy or (module, name) == ("_codecs", "encode")):
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        return super().find_class(module, name)


_ARRAY_CONSTRUCTORS = "ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"

ENTRIES = {"imagenet127": benchmark(read_imagenet127, 127, ("labeled_share",))}
