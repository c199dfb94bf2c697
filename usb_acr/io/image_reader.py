"""Reading many images in threads: all at once for training, or in chunks for prediction."""

import hashlib
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from PIL import Image

from usb_acr.console import print_notice, track_images
from usb_acr.errors import UserError
from usb_acr.io import bit_depth, decoding
from usb_acr.io.decoding import Source
from usb_acr.io.storage import ArrayAllocator
from usb_acr.io.view_spec import ViewSpec

THREAD_CHUNK_SIZE = 16
STREAM_CHUNK_SIZE = 256

ProgressCallback = Callable[[int], object]  # receives the number of images that have just been processed


class DecodedImages(NamedTuple):
    images: Any  # uint8, [N, size, size, 3]: an array, or `LazyImages`
    indices: np.ndarray  # [N]: of the sources that could be read
    digests: np.ndarray  # [N], int64: equal for equal pixels, whatever the files' names or tags
    spec: ViewSpec
    errors: dict[int, str]  # by the index of each unreadable source
    deep_indices: Collection[int] = ()  # of the sources whose pixels depend on the spec's levels


class ReadRequest(NamedTuple):
    sources: Sequence[Source]
    spec: ViewSpec
    allocate: Callable[[tuple[int, ...], DTypeLike], np.ndarray] = np.empty
    on_progress: ProgressCallback = lambda _: None
    computes_levels: bool = False


Decoder = Callable[[ReadRequest], DecodedImages]


def decode_images(request: ReadRequest) -> DecodedImages:
    sources, spec, allocate, on_progress, computes_levels = request
    images = allocate((len(sources), spec.size, spec.size, 3), np.uint8)
    digests, errors, deep_indices = np.zeros(len(sources), np.int64), dict[int, str](), set[int]()
    ranges: dict[int, bit_depth.ValueRange] = {}

    def read_source(i: int) -> None:
        try:
            if isinstance(raw := decoding.decode_image(sources[i], spec), np.ndarray):
                deep_indices.add(i)
                if computes_levels:
                    ranges[i] = bit_depth.measure_range(raw)
                    return
            image = decoding.convert_to_rgb(raw, spec)
            digests[i] = _compute_digest(raw if isinstance(raw, np.ndarray) else image)
            images[i] = np.asarray(decoding.resize_image(image, spec))
        except Exception as error:  # decoders raise many types on corrupt files
            errors[i] = _describe_error(error)

    run_in_threads(read_source, range(len(sources)), on_progress)
    if ranges:  # these could not be scaled until all had been measured
        spec, computes_levels = replace(spec, levels=bit_depth.compute_levels(ranges.values())), False
        run_in_threads(read_source, list(ranges))
    indices = np.delete(np.arange(len(sources)), list(errors))
    return DecodedImages(compact_rows(images, indices), indices, digests[indices], spec, errors, deep_indices)


def read_images(
    sources: Sequence[Source],
    spec: ViewSpec,
    allocator: ArrayAllocator,
    skip_unreadable: bool | None = None,
    decoder: Decoder = decode_images,
) -> DecodedImages:
    """Lists every unreadable source: in an error or, with `skip_unreadable`, in a notice.

    None means that the caller cannot skip any. If the spec's levels are empty, these images determine them.
    """
    with track_images("Reading images", len(sources)) as bar:
        decoded = decoder(ReadRequest(sources, spec, allocator.allocate, bar.update, spec.levels == {}))
    _report_errors(decoded.errors, sources, skip_unreadable)
    return decoded


def stream_images(
    sources: Sequence[Source],
    spec: ViewSpec,
    skip_unreadable: bool,
    decoder: Decoder = decode_images,
    chunk_size: int = STREAM_CHUNK_SIZE,
) -> Iterator[DecodedImages]:
    """The same in chunks. Once an error is certain it yields nothing more, and only collects the errors."""
    errors: dict[int, str] = {}
    with track_images("Classifying", len(sources)) as bar:
        for start in range(0, len(sources), chunk_size):
            decoded = decoder(ReadRequest(chunk := sources[start : start + chunk_size], spec))
            errors |= {start + i: reason for i, reason in decoded.errors.items()}
            if len(decoded.indices) and (skip_unreadable or not errors):
                yield decoded._replace(indices=start + decoded.indices)
            bar.update(len(chunk))
    _report_errors(errors, sources, skip_unreadable)
    if len(errors) == len(sources):
        raise UserError("No image was found. Give image files, or directories that hold some.")


def compact_rows(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`images[rows]` for increasing `rows`, in place, so that the images are never held twice."""
    for target in np.flatnonzero(rows != np.arange(len(rows))):
        images[target] = images[rows[target]]
    return images[: len(rows)]


def describe_source(source: Source, index: int) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"image {index}"


def run_in_threads(
    function: Callable[[int], None], indices: Sequence[int], on_progress: ProgressCallback = lambda _: None
) -> None:
    chunks = (indices[start : start + THREAD_CHUNK_SIZE] for start in range(0, len(indices), THREAD_CHUNK_SIZE))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # about malformed metadata, and sizes below MAX_PIXELS
        executor = ThreadPoolExecutor(torch.get_num_threads())
        try:
            for count in executor.map(lambda chunk: len(list(map(function, chunk))), chunks):
                on_progress(count)
        finally:
            executor.shutdown(cancel_futures=True)


def _compute_digest(image: decoding.RawImage) -> int:
    size = image.shape if isinstance(image, np.ndarray) else image.size
    digest = hashlib.sha256(repr(size).encode() + image.tobytes()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _report_errors(errors: dict[int, str], sources: Sequence[Source], skip_unreadable: bool | None) -> None:
    if errors:
        message = f"Cannot read {len(errors)} of {len(sources)} images:"
        message += "".join(f"\n  {describe_source(sources[i], i)}: {errors[i]}" for i in sorted(errors))
        if not skip_unreadable:
            hint = "" if skip_unreadable is None else ", or set skip_unreadable to continue without them"
            raise UserError(f"{message}\nFix or remove them{hint}.")
        print_notice(f"{message}\nContinuing without them.")


def _describe_error(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {decoding.MAX_PIXELS // 10**6} megapixels; scale it down"
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is corrupt, or in a format that Pillow cannot read"
    return getattr(error, "strerror", None) or str(error)
