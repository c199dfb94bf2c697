"""Images that are decoded only when their pixels are needed, which with cached features is never."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL

from usb_acr.errors import UserError
from usb_acr.io.cache import KEY_BYTES, Cache, compute_key
from usb_acr.io.decoding import Source
from usb_acr.io.image_reader import DecodedImages, ReadRequest, decode_images, run_in_threads
from usb_acr.io.view_spec import ViewSpec

DECODER_REVISION = 1  # increment it with any change to decoded pixels, so that no cache entry is stale
_ENTRY = struct.Struct(f"<q{KEY_BYTES}s")  # a file's cache entry: its digest, and the key of its pixels
_KEY_DTYPE = f"V{KEY_BYTES}"


@dataclass(frozen=True)
class LazyImages:
    """Indexes like an array [N, H, W, 3], and `numpy.asarray` converts it to one."""

    sources: Sequence[Source]
    spec: ViewSpec
    decoded: np.ndarray  # the images that had to be decoded anyway
    table: np.ndarray  # for each image: its `source`, its `row` in `decoded` or -1, and its `key`

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self[[index]])[0] if np.isscalar(index) else replace(self, table=self.table[index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        rows = self.table["row"]
        files = [self.sources[i] for i in self.table["source"][rows < 0]]
        missing = decode_images(ReadRequest(files, self.spec))
        for i, reason in missing.errors.items():
            raise UserError(f"{files[i]!s} can no longer be read: {reason}. Run the command again.")
        images = np.empty((len(self), *self.decoded.shape[1:]), np.uint8)
        images[rows < 0], images[rows >= 0] = missing.images, self.decoded[rows[rows >= 0]]
        return images


Images = np.ndarray | LazyImages


def get_pixel_keys(images: Images) -> list[bytes]:
    """Equal for images that give the net the same input."""
    if isinstance(images, LazyImages):
        return images.table["key"].tolist()
    return [compute_key(np.ascontiguousarray(image).data) for image in images]


def decode_lazily(cache: Cache, request: ReadRequest) -> DecodedImages:
    """A `Decoder` that decodes only the files whose content is not in the cache."""
    sources, file_keys = request.sources, _compute_file_keys(request.sources, request.spec)
    table = np.zeros(len(file_keys), [("digest", "<i8"), ("key", _KEY_DTYPE), ("source", int), ("row", int)])
    table["source"], table["row"] = np.arange(len(table)), -1
    entries = cache.get(file_keys)
    for i, entry in enumerate(entries):
        if entry:
            table[i] = *_ENTRY.unpack(entry), i, -1
    misses = np.flatnonzero([entry is None for entry in entries])
    request.on_progress(len(table) - len(misses))

    decoded = decode_images(request._replace(sources=[sources[i] for i in misses.tolist()]))
    readable = misses[decoded.indices]
    table["digest"][readable], table["row"][readable] = decoded.digests, np.arange(len(readable))
    table["key"][readable] = np.array(get_pixel_keys(decoded.images), _KEY_DTYPE)
    # A deep image's pixels depend on the other images, and a file may have changed while it was read.
    cacheable = [int(misses[i]) for i in decoded.indices if i not in decoded.deep_indices and file_keys[misses[i]]]
    current_keys = _compute_file_keys([sources[i] for i in cacheable], request.spec)
    unchanged = (i for i, key in zip(cacheable, current_keys, strict=True) if key == file_keys[i])
    cache.put({file_keys[i]: _ENTRY.pack(*table[i].item()[:2]) for i in unchanged})

    errors = {int(misses[i]): reason for i, reason in decoded.errors.items()}
    table = np.delete(table, list(errors))
    images = LazyImages(sources, decoded.spec, decoded.images, table)
    return DecodedImages(images, table["source"], table["digest"].copy(), decoded.spec, errors)


def _compute_file_keys(sources: Sequence[Source], spec: ViewSpec) -> list[bytes]:
    """From a file's bytes and the decoding options. Empty for a source that is not a readable file."""
    options = spec.size, spec.interpolation, spec.centre_crop, spec.resize, spec.drafts, spec.levels is None
    prefix, keys = repr((DECODER_REVISION, PIL.__version__, options)).encode(), [b""] * len(sources)

    def hash_file(i: int) -> None:
        if isinstance(path := sources[i], str) and Path(path).is_file():
            with suppress(OSError):
                keys[i] = compute_key(prefix, Path(path).read_bytes())

    run_in_threads(hash_file, range(len(sources)))
    return keys
