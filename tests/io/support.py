"""Test images, and their encoders."""

import io
import struct
import zlib
from dataclasses import replace

import numpy as np
import tifffile

from tests.support import read_image
from usb_acr.io.view_spec import ViewSpec

BENCHMARK_SPEC = ViewSpec(16, (0, 0, 0), (1, 1, 1))  # center crop, and fixed levels
SPEC = replace(BENCHMARK_SPEC, resize="whole", levels={})
GRAY = np.add.outer(np.arange(16) * 10, np.arange(16) * 5).astype(np.uint8)
RGB = np.stack([GRAY, GRAY.T, 255 - GRAY], axis=2)
PNG_COLOR_TYPES = {2: 4, 3: 2, 4: 6}  # by channel count


def read_pixels(source, spec=SPEC):
    return np.asarray(read_image(source, spec)).astype(int)


def encode_image(image, image_format, **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_16_bit_png(array):
    """`array` is [H, W, C]: gray and alpha, RGB, or RGBA. Pillow writes none of these with 16 bits."""

    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    height, width, channel_count = array.shape
    header = struct.pack(">IIBBBBB", width, height, 16, PNG_COLOR_TYPES[channel_count], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks)


def encode_16_bit_tiff(array, **options):
    """`array` is [H, W, C] with any `planarconfig`."""
    array = array.transpose(2, 0, 1) if options.get("planarconfig") == "separate" else array
    tifffile.imwrite(file := io.BytesIO(), array.astype(np.uint16), photometric="rgb", **options)
    return file.getvalue()
