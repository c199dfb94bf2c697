"""The black and white levels of images with 16 bits or more."""

import numpy as np
import pytest
from PIL import Image

from tests.io.support import GRAY, SPEC, encode_16_bit_png, encode_16_bit_tiff, encode_image, read_pixels
from usb_acr.io.image_reader import read_images
from usb_acr.io.storage import ArrayAllocator

ENCODERS = {
    "gray PNG": lambda rgb: encode_image(Image.fromarray((4 * rgb[..., 0]).astype(np.uint16)), "PNG"),
    "offset TIFF": lambda rgb: encode_image(Image.fromarray((rgb[..., 0] + 29_000).astype(np.uint16)), "TIFF"),
    "int32 TIFF": lambda rgb: encode_image(Image.fromarray((rgb[..., 0] - 1000).astype(np.int32)), "TIFF"),
    "float TIFF": lambda rgb: encode_image(Image.fromarray((rgb[..., 0] / 1e5).astype(np.float32)), "TIFF"),
    "array": lambda rgb: (4 * rgb).astype(np.uint16),
    "RGB PNG": lambda rgb: encode_16_bit_png(4 * rgb),
    "RGB TIFF": lambda rgb: encode_16_bit_tiff(4 * rgb),
    "big-endian TIFF": lambda rgb: encode_16_bit_tiff(4 * rgb, byteorder=">", compression="zlib"),
    "planar TIFF": lambda rgb: encode_16_bit_tiff(4 * rgb, planarconfig="separate"),
}


@pytest.fixture
def allocator(tmp_path):
    return ArrayAllocator(1, tmp_path)


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS.keys())
def test_images_share_levels_computed_from_their_values(encode, allocator):
    bright = np.arange(256).reshape(16, 16, 1).repeat(3, axis=2)
    decoded = read_images([encode(bright), encode(bright // 2)] * 2, SPEC, allocator)
    assert np.array_equal(decoded.images[:2], [bright, bright // 2])
    assert np.array_equal(read_pixels(encode(bright // 2), decoded.spec), bright // 2)


def test_single_bright_image_is_not_clipped(allocator):
    frames = [GRAY.astype(np.uint16)] * 20 + [GRAY.astype(np.uint16) + 900]
    assert len(np.unique(read_images(frames, SPEC, allocator).images[-1])) > 30


def test_hot_pixels_and_saturated_frames_do_not_set_the_white_level(allocator):
    frames = [GRAY.astype(np.uint16) * 4 for _ in range(20)]
    frames[0][0, 0] = frames[1][:] = frames[2][:3] = 65535
    assert read_images(frames, SPEC, allocator).images[5].max() > 120
