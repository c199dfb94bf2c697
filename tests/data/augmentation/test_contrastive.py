"""SimCLR's augmentation against torchvision."""

import pytest
import torch
from torchvision.transforms import functional

from usb_acr.data.augmentation.contrastive import RANDOM_VALUE_COUNT, ContrastiveAugmenter
from usb_acr.io.view_spec import ViewSpec

# For each operation: the random values, by index, that differ from those of the identity; and the reference.
OPERATIONS = {
    "identity": ({}, lambda x: x),
    "flip": ({4: 0}, functional.hflip),
    "crop": ({0: 0.17 / 0.92, 2: 0, 3: 0}, lambda x: functional.resize(x, [32, 32])[..., :16, :16]),
    "brightness": ({5: 1}, lambda x: functional.adjust_brightness(x, 1.4)),
    "contrast": ({6: 0}, lambda x: functional.adjust_contrast(x, 0.6)),
    "saturation": ({7: 1}, lambda x: functional.adjust_saturation(x, 1.4)),
    "hue": ({8: 0.5 + 5 / 3}, lambda x: functional.adjust_hue(x, 1 / 3)),  # at 120°, RGB and HSV rotations agree
    "skipped jitter": ({5: 1, 9: 0.9}, lambda x: x),
    "grayscale": ({10: 0}, lambda x: functional.rgb_to_grayscale(x, 3)),
}


@pytest.mark.parametrize(("random_values", "reference"), OPERATIONS.values(), ids=OPERATIONS.keys())
def test_operation_matches_torchvision(random_values, reference):
    augmenter, images = ContrastiveAugmenter(ViewSpec(16, (0.5,) * 3, (0.25,) * 3, flip=True)), torch.rand(2, 3, 16, 16)
    row = torch.tensor([({0: 1} | random_values).get(i, 0.5) for i in range(RANDOM_VALUE_COUNT)])
    views = augmenter((images - 0.5) / 0.25, row.expand(2, -1)) * 0.25 + 0.5
    torch.testing.assert_close(views, reference(images), atol=1e-3, rtol=0)
