"""STL-10, from its binary files. Its unlabeled set has no labels, and holds other classes too."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from usb_acr.data.readers.parts import Benchmark, Part, benchmark, split_by_class
from usb_acr.errors import UserError
from usb_acr.settings.schema import Settings

CLASSES = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]
SIZES = {"train": 5000, "test": 8000, "unlabeled": 100_000}
SHAPE = 3, 96, 96  # channel, column, row


def read_stl10(settings: Settings) -> Benchmark:
    directory = _download_archive(Path(settings.data.data_dir, "stl10"))
    train, test = (_read_part(directory, name) for name in ("train", "test"))
    split = split_by_class(train, test, settings).split
    extra = _map_images(directory / "unlabeled_X.bin")
    _check_complete(directory, {"train": len(train.labels), "test": len(test.labels), "unlabeled": len(extra)})
    labels = np.concatenate([train.labels, np.full(len(extra), -1)])
    unlabeled = np.flatnonzero(labels < 0)
    if includes_train := settings.data.stl10_pool == "usb":
        unlabeled = np.concatenate([split.unlabeled, unlabeled])
    combined = Part(CLASSES, labels, [*train.images, *extra])
    return Benchmark(combined, test, split._replace(unlabeled=unlabeled), includes_labeled=includes_train)


def _download_archive(root: Path) -> Path:
    from torchvision.datasets import STL10, utils

    if not (directory := root / STL10.base_folder).exists():
        try:
            utils.download_and_extract_archive(STL10.url, root, filename=STL10.filename, md5=STL10.tgz_md5)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"stl10 is not in {root}, and its download failed: {error}. Point data_dir at a copy, "
                f"or put {STL10.filename} there."
            ) from None
    return directory


def _check_complete(directory: Path, counts: dict[str, int]) -> None:
    """A file may end between two images. Only the others can then show that this is the real dataset."""
    part = next((part for part in SIZES if counts[part] < SIZES[part]), None)
    if part and counts.items() & SIZES.items():
        raise UserError(f"{directory / part}_X.bin is truncated at {counts[part]:,} images. Unpack it again.")


def _read_part(directory: Path, name: str) -> Part:
    images, path = _map_images(directory / f"{name}_X.bin"), directory / f"{name}_y.bin"
    labels = np.fromfile(path, np.uint8).astype(np.int64) - 1
    if len(labels) != len(images) or not np.isin(labels, range(len(CLASSES))).all():
        raise UserError(f"{path} does not hold a label from 1 to 10 for each image. Unpack it again.")
    return Part(CLASSES, labels, images)


def _map_images(path: Path) -> np.ndarray:
    """Memory-mapped, as the unlabeled set has 2.8 GB."""
    try:
        return np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, *SHAPE).transpose(0, 3, 2, 1)
    except ValueError:
        raise UserError(f"{path} is truncated. Unpack it again.") from None


def _validate_split(settings: Settings) -> Iterator[str]:
    if settings.split.ulb_num_labels or settings.split.ulb_imb_ratio != 1:
        yield "stl10 has no labels to sample its unlabeled set by. Leave ulb_num_labels and ulb_imb_ratio out."


_USB_STATISTICS = (112.4 / 255, 109.1 / 255, 98.6 / 255), (68.4 / 255, 66.6 / 255, 68.5 / 255)
ENTRIES = {"stl10": benchmark(read_stl10, len(CLASSES), (), normalization=_USB_STATISTICS, validate=_validate_split)}
