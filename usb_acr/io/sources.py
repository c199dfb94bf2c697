"""From images as a caller provides them in Python to a flat list of sources that can be decoded."""

import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from usb_acr.errors import UserError
from usb_acr.io.decoding import Source
from usb_acr.io.listing import ImageLister


def list_sources(images: Any) -> list[Source]:
    """`images` is a file, a directory, bytes, an open file, an array, a list of these, or a dataset."""
    if isinstance(images, IterableDataset):
        images = [get_image([item], 0) for item in images]
    if isinstance(images, Dataset):  # whose labels are not read
        return [partial(get_image, images, i) for i in range(len(images))]  # type: ignore[arg-type]
    is_single = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    items = [images] if is_single or not hasattr(images, "__iter__") or _is_single_image(images) else images
    lister = ImageLister()
    sources = [source for item in items for source in _expand_item(item, lister)]
    lister.report_skipped_files()
    return sources


def get_image(dataset: Any, index: int) -> Any:
    item = dataset[index]
    return item[0] if isinstance(item, tuple | list) else item


def _expand_item(item: Any, lister: ImageLister) -> Iterator[Source]:
    if isinstance(item, str | os.PathLike):
        path = Path(item).expanduser()
        yield from lister.list_images(path) if path.is_dir() else [str(path)]
    elif isinstance(item, io.TextIOBase):
        raise UserError("An image file was opened as text. Open it with the mode 'rb'.")
    elif hasattr(item, "read"):
        if getattr(item, "seekable", bool)():
            item.seek(0)
        yield item.read()
    else:
        yield item


def _is_single_image(array: Any) -> bool:
    """[H, W], or three axes of which one is color. Any other three axes are a batch of grayscale images."""
    if not isinstance(array, np.ndarray | torch.Tensor):
        return False
    channel_axis = 0 if isinstance(array, torch.Tensor) else 2
    return array.ndim == 2 or (array.ndim == 3 and array.shape[channel_axis] in (1, 3, 4))
