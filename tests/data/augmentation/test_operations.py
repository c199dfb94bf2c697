"""The batched operations against Pillow."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from tests.data.support import to_channels_first
from usb_acr.data.augmentation.operations import Op, apply_operations


def apply_affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


FACTORS = [0.05, 0.14, 0.5, 0.77, 0.95]
# For each operation: Pillow's implementation, the magnitudes to test, and the tolerance in gray levels.
PILLOW_OPERATIONS = {
    Op.IDENTITY: (lambda image, _: image, [0], 0),
    Op.AUTOCONTRAST: (lambda image, _: ImageOps.autocontrast(image), [0], 1),
    Op.EQUALIZE: (lambda image, _: ImageOps.equalize(image), [0], 0),
    Op.BRIGHTNESS: (lambda image, factor: ImageEnhance.Brightness(image).enhance(factor), FACTORS, 1),
    Op.CONTRAST: (lambda image, factor: ImageEnhance.Contrast(image).enhance(factor), FACTORS, 1),
    Op.COLOR: (lambda image, factor: ImageEnhance.Color(image).enhance(factor), FACTORS, 1),
    Op.SHARPNESS: (lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor), FACTORS, 1),
    Op.POSTERIZE: (lambda image, bits: ImageOps.posterize(image, int(bits)), [4, 5.9, 6, 7, 8], 0),
    Op.SOLARIZE: (ImageOps.solarize, [0, 26, 127.5, 231, 256], 0),
    Op.TRANSLATE_X: (lambda image, shift: apply_affine(image, 1, 0, shift, 0, 1, 0), [-8, -2.3, 0, 1, 9.6], 0),
    Op.TRANSLATE_Y: (lambda image, shift: apply_affine(image, 1, 0, 0, 0, 1, shift), [-8, -2.3, 0, 1, 9.6], 0),
}
# Pillow rounds these positions in 16-bit fixed point, so one on a pixel's boundary can fall on either side.
SLOPES = [sign * 0.03 * level for sign in (-1, 1) for level in range(1, 10)]
PILLOW_GEOMETRIC_OPERATIONS = {
    Op.ROTATE: (Image.Image.rotate, [100 * slope for slope in SLOPES]),
    Op.SHEAR_X: (lambda image, slope: apply_affine(image, 1, slope, 0, 0, 1, 0), SLOPES),
    Op.SHEAR_Y: (lambda image, slope: apply_affine(image, 1, 0, 0, slope, 1, 0), SLOPES),
}
MAX_MISMATCHED_FRACTION = 0.005  # of the pixels, over all the magnitudes of an operation


@pytest.fixture(scope="module", params=[(32, 32), (8, 8), (45, 70)], ids=str)
def images(request):
    """Photographs, noise, a low-contrast image and a constant one: [N, H, W, 3]."""
    height, width = request.param
    photo = load_sample_image("china.jpg")
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    crops = [photo[::4, ::4][:height, :width], photo[200:, 100:][:height, :width]]
    return np.stack([*crops, noise, noise // 8 + 40, np.full_like(noise, 77)])


def compute_errors(images, op, reference, magnitude):
    ops, magnitudes = torch.full((len(images),), op), torch.full((len(images),), float(magnitude))
    expected = np.stack([reference(Image.fromarray(image), magnitude) for image in images])
    return (apply_operations(to_channels_first(images), ops, magnitudes).int() - to_channels_first(expected)).abs()


def test_every_operation_has_a_pillow_reference():
    assert {*PILLOW_OPERATIONS, *PILLOW_GEOMETRIC_OPERATIONS} == set(Op)


@pytest.mark.parametrize("op", PILLOW_OPERATIONS, ids=lambda op: op.name)
def test_operation_matches_pillow(images, op):
    reference, magnitudes, tolerance = PILLOW_OPERATIONS[op]
    for magnitude in magnitudes:
        assert compute_errors(images, op, reference, magnitude).max() <= tolerance


@pytest.mark.parametrize("op", PILLOW_GEOMETRIC_OPERATIONS, ids=lambda op: op.name)
def test_geometric_operation_matches_pillow_except_at_pixel_boundaries(images, op):
    reference, magnitudes = PILLOW_GEOMETRIC_OPERATIONS[op]
    is_mismatched = torch.stack([compute_errors(images, op, reference, magnitude).any(1) for magnitude in magnitudes])
    assert is_mismatched.float().mean() <= MAX_MISMATCHED_FRACTION


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compiled_autocontrast_matches_eager():
    images = torch.randint(40, 200, (8, 3, 32, 32), dtype=torch.uint8).to(memory_format=torch.channels_last)
    arguments = images, torch.full((8,), Op.AUTOCONTRAST), torch.zeros(8)
    assert torch.equal(torch.compile(apply_operations)(*arguments), apply_operations(*arguments))
