"""Reading many images."""

import numpy as np
import pytest
from PIL import Image

from tests.io.support import SPEC
from tests.support import make_random_images
from usb_acr import UserError
from usb_acr.io.image_reader import read_images
from usb_acr.io.storage import ArrayAllocator


@pytest.mark.parametrize("max_memory_gb", [1, 0])
def test_unreadable_images_are_all_reported_or_skipped(tmp_path, max_memory_gb, monkeypatch):
    pixels, paths = make_random_images(150, 16), [tmp_path / f"{i}.png" for i in range(150)]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image).save(path)
    paths[3].write_text("not an image")
    paths[70].write_bytes(paths[70].read_bytes()[:200])
    paths[71].unlink()
    Image.new("1", (50, 50)).save(paths[149])
    monkeypatch.setattr("usb_acr.io.decoding.MAX_PIXELS", 2000)
    allocator = ArrayAllocator(max_memory_gb, tmp_path / "missing" / "directory")
    with pytest.raises(UserError, match=r"(?s)4 of 150.*/3.png.*/70.png.*/71.png.*/149.png.*over the limit"):
        read_images(paths, SPEC, allocator, skip_unreadable=False)
    decoded = read_images(paths, SPEC, allocator, skip_unreadable=True)
    assert len(decoded.indices) == 146 and np.array_equal(decoded.images, pixels[decoded.indices])
    assert isinstance(decoded.images, np.memmap) == (max_memory_gb == 0)
