"""Images that are provided in Python."""

import pytest
import torch

from tests.io.support import RGB, read_pixels
from usb_acr.io.sources import list_sources


@pytest.mark.parametrize(
    "image",
    [RGB, RGB / 255, torch.from_numpy(RGB).permute(2, 0, 1) / 255, RGB.astype(int)],
    ids=["uint8", "float", "tensor", "int"],
)
def test_array_is_accepted_as_image_batch_or_list(image):
    for provided, count in (image, 1), (image[None], 1), ([image, image], 2):
        assert [read_pixels(source).tolist() for source in list_sources(provided)] == [RGB.tolist()] * count
