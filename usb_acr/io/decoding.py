"""Decoding one image, in any format and color mode, to RGB bytes."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL.AvifImagePlugin  # noqa: F401 (registered before HEIF, as an AVIF file may have the brand mif1 too)
import torch
from PIL import ExifTags, Image, ImageSequence, PngImagePlugin

from usb_acr.io import bit_depth
from usb_acr.io.view_spec import Levels, ViewSpec

MAX_PIXELS = 120_000_000
HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"
# By EXIF orientation. Pillow's `exif_transpose` also rewrites the other tags, and fails on a malformed one.
TRANSPOSES = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TRANSPOSES |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}

# A path, an encoded file, a Pillow image, an array or tensor, or a function that returns one of these.
Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor | Callable[[], Any]
RawImage = Image.Image | np.ndarray  # an array is a deep image, whose values have no fixed range


def _open_heif(file: Any, filename: Any) -> Any:
    import pillow_heif

    pillow_heif.options.THUMBNAILS = False
    return pillow_heif.HeifImageFile(file, filename)


Image.register_open("HEIF", _open_heif, lambda header: header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS)
# Pillow rejects a color profile over 1 MB, and printers' are larger. Its limit on the total stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY // 2)


def decode_image(source: Source, spec: ViewSpec) -> RawImage:
    """With its EXIF orientation applied, and at full bit depth."""
    source, is_strict = source() if callable(source) else source, spec.levels is not None
    if isinstance(source, Image.Image):
        is_unloaded_file = getattr(source, "tile", None) and getattr(source, "filename", None)
        if not (is_strict and is_unloaded_file) or source.tell():
            return _convert_if_deep(_apply_orientation(source.copy(), source))
        source = source.filename  # type: ignore[attr-defined]
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        return _convert_array(source, spec.levels or {})
    with Image.open(source if isinstance(source, str | os.PathLike) else io.BytesIO(source)) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if is_strict:
            _reject_stack(image)
            if image.mode.startswith("RGB") and image.format in ("PNG", "TIFF") and _has_16_bits(image):
                return _decode_deep_color(source, image)
        if spec.drafts:
            image.draft(None, (2 * spec.size, 2 * spec.size))
        is_deep_ppm = image.format == "PPM" and image.mode == "RGB" and "65535" in str(image.tile)
        image.load()
        if is_deep_ppm and is_strict and np.asarray(image).max() < 16:
            raise ValueError("it is 16-bit color that would decode as black; save it as PNG")
        return _convert_if_deep(_apply_orientation(image, image))


def convert_to_rgb(raw: RawImage, spec: ViewSpec) -> Image.Image:
    image = Image.fromarray(bit_depth.apply_levels(raw, spec.levels)) if isinstance(raw, np.ndarray) else raw
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = _composite_over(image, "white") if spec.levels is None else _flatten_alpha(image)
    return image.convert("RGB")


def resize_image(image: Image.Image, spec: ViewSpec) -> Image.Image:
    side = min(image.size) * spec.centre_crop
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = None if spec.resize == "whole" else (left, top, left + side, top + side)
    resampling = Image.Resampling[spec.interpolation.upper()]
    return image.resize((spec.size, spec.size), resampling, box, reducing_gap=3)


def _apply_orientation(image: Image.Image, tagged: Image.Image) -> Image.Image:
    with suppress(Exception):  # corrupt tags do not invalidate the pixels
        return image.transpose(Image.Transpose[TRANSPOSES[tagged.getexif()[ExifTags.Base.Orientation]]])
    return image


def _convert_if_deep(image: Image.Image) -> RawImage:
    return np.asarray(image) if image.mode.startswith(("I", "F")) else image


def _has_16_bits(image: Any) -> bool:
    sample_bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return ";16" in str(image.tile[:1]) or 16 in sample_bits


def _reject_stack(image: Any) -> None:
    """Smaller pages are previews."""
    if image.format == "TIFF" and (page_count := image.n_frames) > 1:
        first, *others = [page.width * page.height for page in ImageSequence.Iterator(image)]
        image.seek(0)
        if max(others) >= first:
            raise ValueError(f"it is a stack of {page_count} pages; save the pages as separate files")


def _decode_deep_color(source: Any, image: Image.Image) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit color."""
    import imagecodecs
    import tifffile

    content = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)
    if image.format == "PNG":
        bands = np.moveaxis(imagecodecs.png_decode(content), -1, 0)
    else:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            page = file.pages.first
            bands = np.moveaxis(page.asarray(), page.axes.index("S"), 0)
        if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):  # the colors are premultiplied
            bands[:-1] = (bands[:-1] * (65535 / bands[-1].clip(min=1))).round().clip(max=65535)
    bands = bands[[0, 0, 0, 1]] if len(bands) == 2 else bands[: len(image.mode)]  # two are gray and alpha
    return np.dstack([_apply_orientation(Image.fromarray(band), image) for band in bands])


def _convert_array(source: Any, levels: Levels) -> RawImage:
    """[H, W], or 1, 3 or 4 channels. If ambiguous, they come first in a tensor and last in an array."""
    is_tensor = isinstance(source, torch.Tensor)
    array = np.asarray(source.detach().cpu() if is_tensor else source)
    if array.ndim == 3:
        is_first, is_last = (array.shape[axis] in (1, 3, 4) for axis in (0, 2))
        array = array.transpose(1, 2, 0) if is_first and (is_tensor or not is_last) else array
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (1, 3, 4)):
        raise ValueError(f"its shape {array.shape} is not that of an image")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint16 or (array.dtype.kind == "f" and "float" in levels):
        return array
    white = 1 if array.dtype.kind in "fb" else 255
    return Image.fromarray(array if array.dtype == np.uint8 else bit_depth.scale_to_uint8(array, white))


def _flatten_alpha(image: Any) -> Image.Image:
    """Over white, or over black if the content would be invisible on white."""
    alphas = np.array(image.getchannel("A").histogram())
    is_one_color = all(low == high for low, high in image.convert("RGB").getextrema())
    if np.count_nonzero(alphas) == 1:  # a constant alpha outlines nothing
        if is_one_color and alphas[0]:
            raise ValueError("it is fully transparent, and has no content")
        return image
    if not is_one_color and (alphas[8:248].sum() > alphas.sum() / 2 or not alphas[128:].any()):
        raise ValueError(bit_depth.NOT_ALPHA)
    over_white: Any = _composite_over(image, "white")
    darkest = min(low for low, _ in over_white.convert("RGB").getextrema())
    return over_white if darkest < 224 else _composite_over(image, "black")


def _composite_over(image: Image.Image, color: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, color), image)
