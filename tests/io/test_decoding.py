"""Decoding one image, in each format, color mode and orientation."""

import io
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from tests.io.support import (
    BENCHMARK_SPEC,
    GRAY,
    RGB,
    SPEC,
    encode_16_bit_png,
    encode_16_bit_tiff,
    encode_image,
    read_pixels,
)
from tests.support import ROOT
from usb_acr.io.decoding import decode_image
from usb_acr.io.listing import ImageLister

HEIC_FILE = ROOT / "tests/fixtures/turned.heic"  # RGB, enlarged and rotated by 90°
MASK = np.uint8(255) * (GRAY > 99)
PALETTED = Image.frombytes("P", (16, 16), bytes(range(256)))
PALETTED.putpalette(RGB.tobytes())
RGBA_16 = np.random.default_rng(0).integers(0, 2**16, (6, 10, 4), dtype=np.uint16)  # every bit is significant
FULL_RANGE_SPEC = replace(SPEC, levels={"integer": (0, 65535)})

# For each file name: the image, the expected pixels, and the tolerance of their mean error.
FILES = {
    **dict.fromkeys(["a.PNG", "a.bmp", "a.Tiff", "a.gif", "猫 é.png"], (Image.fromarray(RGB), RGB, 0)),
    **dict.fromkeys(["a.JPG", "a.jpeg", "a.webp"], (Image.fromarray(RGB), RGB, 5)),
    "palette.png": (PALETTED, RGB, 0),
    "cmyk.jpg": (Image.fromarray(RGB).convert("CMYK"), RGB, 5),
    "gray.png": (Image.fromarray(GRAY), GRAY[..., None], 0),
    **dict.fromkeys(["16.png", "16.tif"], (Image.fromarray(GRAY * np.uint16(257)), GRAY[..., None], 0)),
    "float.tif": (Image.fromarray(GRAY / np.float32(255)), GRAY[..., None], 0),
    "opaque.png": (Image.fromarray(RGB).convert("RGBA"), RGB, 0),
    "zero alpha.png": (Image.fromarray(np.dstack([RGB, 0 * GRAY])), RGB, 0),
    "masked.png": (Image.fromarray(np.dstack([RGB, MASK])), np.where(MASK[..., None], RGB, 255), 0),
    "black glyph.png": (Image.fromarray(np.dstack([0 * RGB, GRAY])), 255 - GRAY[..., None], 0),
    "white glyph.png": (Image.fromarray(np.dstack([0 * RGB + 255, MASK])), MASK[..., None], 0),
    "wide.png": (Image.fromarray(RGB.repeat(4, axis=1)), RGB, 1),
}
# From the stored pixels to the upright image, by EXIF orientation.
ORIENTATIONS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


def build_exif(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("name", FILES)
def test_format_and_color_mode_decode_to_expected_rgb(tmp_path, name):
    image, expected, tolerance = FILES[name]
    image.save(tmp_path / name)
    (path,) = ImageLister().list_images(tmp_path)
    assert np.abs(read_pixels(path) - expected).mean() <= tolerance


def test_exif_rotation_of_file_is_applied(tmp_path):
    Image.fromarray(RGB).rotate(90).save(tmp_path / "a.png", exif=build_exif(6))
    assert np.array_equal(read_pixels(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_orientation_matches_pillow_exif_transpose(image_format, orientation):
    content = encode_image(Image.fromarray(RGB), image_format, exif=build_exif(orientation))
    assert np.array_equal(read_pixels(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_malformed_exif_large_icc_profile_and_heic_are_decoded():
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHII", 282, 10, 1, 38)  # a resolution of -1/0
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4) + struct.pack("<ii", -1, 0)
    sources = [
        encode_image(Image.fromarray(RGB).rotate(90), "JPEG", exif=exif),
        encode_image(Image.fromarray(RGB), "JPEG", exif=b"Exif\0\0invalid"),
        encode_image(Image.fromarray(RGB), "PNG", icc_profile=bytes(3_000_000)),
        HEIC_FILE,
    ]
    assert all(np.abs(read_pixels(source) - RGB).mean() < 5 for source in sources)


@pytest.mark.slow
def test_pillow_heif_is_imported_only_for_a_heic_file(tmp_path):
    other_files = [tmp_path / name for name in ("a.png", "a.jpg", "a.webp", "a.tif")]
    for path in other_files:
        Image.fromarray(RGB).save(path)
    (corrupt_file := tmp_path / "corrupt.png").write_text("Pillow tries every format on this file.")
    script = """
import sys
from usb_acr.io.image_reader import ReadRequest, decode_images
from usb_acr.io.view_spec import ViewSpec

for paths in sys.argv[1:-1], sys.argv[-1:]:
    decoded = decode_images(ReadRequest(paths, ViewSpec(16, (0, 0, 0), (1, 1, 1), levels={})))
    print(len(decoded.images), "pillow_heif" in sys.modules)
"""
    command = [sys.executable, "-c", script, *other_files, corrupt_file, HEIC_FILE]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines() == ["4 False", "1 True"]


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("channel_count", [3, 4], ids=["RGB", "RGBA"])
def test_16_bit_color_tiff_decodes_losslessly(channel_count, planarconfig, compression, tmp_path):
    expected, alpha = RGBA_16[..., :channel_count], {"extrasamples": ["unassalpha"]} if channel_count == 4 else {}
    content = encode_16_bit_tiff(expected, planarconfig=planarconfig, compression=compression, **alpha)
    (path := tmp_path / "a.tif").write_bytes(content)
    for source in content, path:
        np.testing.assert_array_equal(decode_image(source, SPEC), expected, strict=True)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_16_bit_color_tiff_has_its_orientation_applied(orientation):
    stored = RGBA_16[..., :3]
    content = encode_16_bit_tiff(stored, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    np.testing.assert_array_equal(decode_image(content, SPEC), ORIENTATIONS[orientation](stored), strict=True)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [([0, 3], [0, 0, 0, 3]), ([0, 1, 2], [0, 1, 2]), ([0, 1, 2, 3], [0, 1, 2, 3])],
    ids=["gray+alpha", "RGB", "RGBA"],
)
def test_16_bit_png_decodes_losslessly(stored, expected):
    decoded = decode_image(encode_16_bit_png(RGBA_16[..., stored]), SPEC)
    np.testing.assert_array_equal(decoded, RGBA_16[..., expected], strict=True)


def test_16_bit_alpha_is_composited_over_white():
    gray, rgba = (np.dstack([color, MASK]) * np.uint16(257) for color in (GRAY, RGB))
    png, tiff = encode_16_bit_png(gray), encode_16_bit_tiff(rgba, extrasamples=["unassalpha"])
    assert np.array_equal(read_pixels(png, FULL_RANGE_SPEC), np.dstack([np.where(MASK, GRAY, 255)] * 3))
    assert np.array_equal(read_pixels(tiff, FULL_RANGE_SPEC), np.where(MASK[..., None], RGB, 255))


def test_spec_without_levels_uses_center_crop_full_range_and_white_background():
    assert np.array_equal(read_pixels(np.pad(RGB, [(0, 0), (8, 8), (0, 0)]), BENCHMARK_SPEC), RGB)
    assert read_pixels(GRAY.astype(np.uint16) * 4, BENCHMARK_SPEC).max() == 4
    assert (read_pixels(np.dstack([RGB, 0 * GRAY]), BENCHMARK_SPEC) == 255).all()


def test_normalized_tensor_is_rejected():
    with pytest.raises(ValueError, match="scale them to 0 to 1"):
        read_pixels(torch.randn(3, 16, 16))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        pytest.param(np.dstack([RGB, GRAY]), "not like transparency", id="data in alpha"),
        pytest.param(np.dstack([RGB, MASK // 255]), "not like transparency", id="boolean alpha"),
        pytest.param(np.zeros((16, 16, 4), np.uint8), "fully transparent", id="transparent"),
        pytest.param(
            encode_image(Image.fromarray(GRAY), "TIFF", save_all=True, append_images=[Image.fromarray(GRAY.T)]),
            "2 pages",
            id="stack",
        ),
        pytest.param(GRAY.astype(np.uint16) * 4, "no such images to take a scale from", id="no levels"),
    ],
)
def test_image_that_would_lose_its_content_is_rejected(source, message):
    with pytest.raises(ValueError, match=message):
        read_pixels(source)


def test_tiff_with_preview_page_is_not_rejected_as_a_stack():
    content = encode_image(Image.fromarray(RGB), "TIFF", save_all=True, append_images=[Image.fromarray(RGB[::4, ::4])])
    assert np.array_equal(read_pixels(content), RGB)


def test_premultiplied_16_bit_tiff_is_converted_to_straight_alpha():
    premultiplied = np.full((4, 4, 4), [1000, 2000, 0, 65535 // 5])
    decoded = decode_image(encode_16_bit_tiff(premultiplied, extrasamples=["assocalpha"]), SPEC)
    assert decoded[0, 0].tolist() == [5000, 10000, 0, 13107]


def test_avif_and_heic_with_the_shared_brand_mif1_are_both_decoded():
    for content in encode_image(Image.fromarray(RGB), "AVIF", quality=100), HEIC_FILE.read_bytes():
        assert np.abs(read_pixels(content[:8] + b"mif1" + content[12:]) - RGB).mean() < 5
