"""The 14 FixMatch operations on a batch, each image with its own operation and magnitude.

They follow Pillow's arithmetic. All 14 reduce to one affine gather, one lookup table and one blend,
so the work has the same shape whatever was sampled. Images are uint8, [N, 3, H, W].
"""

from enum import IntEnum

import torch
from torch import Tensor
from torch.nn.functional import pad


class Op(IntEnum):
    """An operation, with the meaning of its magnitude."""

    IDENTITY = 0
    AUTOCONTRAST = 1
    EQUALIZE = 2
    BRIGHTNESS = 3  # these four: a factor from 0 (black, flat, gray, blurred) to 1 (unchanged)
    CONTRAST = 4
    COLOR = 5
    SHARPNESS = 6
    POSTERIZE = 7  # bits kept
    SOLARIZE = 8  # the level from which pixels are inverted
    ROTATE = 9  # degrees, counterclockwise
    SHEAR_X = 10  # slope
    SHEAR_Y = 11
    TRANSLATE_X = 12  # pixels
    TRANSLATE_Y = 13


OPS = tuple(Op)  # torch.compile cannot iterate over an enum in every version
OperationMasks = dict[Op, Tensor]  # for each operation, a mask [N, 1, 1] of the images that sampled it


def apply_operations(images: Tensor, ops: Tensor, magnitudes: Tensor) -> Tensor:
    """Apply `ops[i]` at `magnitudes[i]` to `images[i]`."""
    masks = {op: ops.view(-1, 1, 1) == op.value for op in OPS}
    magnitudes = magnitudes.view(-1, 1, 1)
    gray = _compute_luma(images)
    # An image is changed by at most one of the three stages, so `gray` is still right where it is used.
    images = _apply_blends(images, gray, masks, magnitudes)
    images = _apply_lookup_tables(images, gray, masks, magnitudes)
    return _apply_affine(images, masks, magnitudes)


def gather_pixels(images: Tensor, positions: Tensor) -> Tensor:
    """New images whose pixels come from `positions` [N, H, W], each `row * width + column`."""
    index = positions.flatten(1).unsqueeze(1).expand(-1, 3, -1)
    return images.flatten(2).gather(2, index).unflatten(2, positions.shape[1:])


def _compute_luma(images: Tensor) -> Tensor:
    """ITU-R 601 luma in Pillow's 16-bit fixed point, [N, H, W]. The sums fit float32 exactly."""
    red, green, blue = images.float().unbind(1)
    return (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471).add_(32768).mul_(2**-16).floor_()


def _apply_smoothing(images: Tensor) -> Tensor:
    """Pillow's SMOOTH filter: a 3×3 mean with weight 5 at the center, which leaves the border alone."""
    pixels = images.short()
    height, width = images.shape[2:]
    # Neighbors are found along the flattened image, as long rows vectorize far better than short ones.
    line = pad(pixels.flatten(2), (width + 1, width + 1))
    triples = line[..., :-2] + line[..., 1:-1] + line[..., 2:]
    box = triples[..., : -2 * width] + triples[..., width:-width] + triples[..., 2 * width :]
    smooth = box.view_as(pixels).add_(pixels, alpha=4).float().mul_(1 / 13).round_()
    inner = torch.zeros_like(smooth[0, 0])
    inner[1 : height - 1, 1 : width - 1].fill_(1)
    return pixels.float().lerp_(smooth, inner)


def _apply_blends(images: Tensor, gray: Tensor, masks: OperationMasks, magnitudes: Tensor) -> Tensor:
    """Color and sharpness: move each image towards a gray or a smoothed copy."""
    is_color = masks[Op.COLOR]
    factor = torch.where(is_color | masks[Op.SHARPNESS], magnitudes, 1).unsqueeze(1)
    target = _apply_smoothing(images).lerp_(gray.unsqueeze(1), is_color.unsqueeze(1).float())
    return images.float().sub_(target).mul_(factor).add_(target).to(torch.uint8)


def _apply_lookup_tables(images: Tensor, gray: Tensor, masks: OperationMasks, magnitudes: Tensor) -> Tensor:
    """The operations that send each gray level of a channel to another, as a table [N, 3, 256]."""
    pixels = images.flatten(2)
    index = pixels.long()
    levels = torch.arange(256, device=images.device, dtype=torch.float32)
    ones = levels.new_ones(()).expand_as(index)
    histogram = levels.new_zeros(*pixels.shape[:2], 256).scatter_add_(2, index, ones)
    # Not from the pixels, as torch.compile gets the minimum of uint8 wrong on a CPU.
    darkest = torch.where(histogram > 0, levels, 255).amin(2, keepdim=True)
    brightest = torch.where(histogram > 0, levels, 0).amax(2, keepdim=True)
    mean = gray.mean((1, 2), keepdim=True).add(0.5).floor()
    band = (2 ** (8 - magnitudes.clamp(1, 8).floor())).round()

    table = torch.where(masks[Op.BRIGHTNESS], levels * magnitudes, levels)
    table = torch.where(masks[Op.CONTRAST], mean + (levels - mean) * magnitudes, table)
    table = torch.where(masks[Op.POSTERIZE], _floor_divide(levels, band) * band, table)
    table = torch.where(masks[Op.SOLARIZE] & (levels >= magnitudes), 255 - levels, table)

    stretched = _floor_divide((levels - darkest) * 255, (brightest - darkest).clamp(min=1))
    table = table.lerp(stretched, (masks[Op.AUTOCONTRAST] & (brightest > darkest)).float())

    step = _floor_divide(pixels.shape[2] - histogram.gather(2, brightest.long()), 255)
    equalized = _floor_divide(histogram.cumsum(2) - histogram + _floor_divide(step, 2), step.clamp(min=1))
    table = table.lerp(equalized, (masks[Op.EQUALIZE] & (step > 0)).float())

    return table.clamp(0, 255).to(torch.uint8).gather(2, index).view_as(images)


def _floor_divide(dividend: Tensor, divisor: Tensor | int) -> Tensor:
    """Integer division in floats. The half keeps it right where a device divides approximately."""
    return ((dividend + 0.5) / divisor).floor_()


def _apply_affine(images: Tensor, masks: OperationMasks, magnitudes: Tensor) -> Tensor:
    """Rotation about the center, shear and translation: nearest neighbor, with black fill."""
    height, width = images.shape[2:]
    geometric = Op.ROTATE, Op.SHEAR_X, Op.SHEAR_Y, Op.TRANSLATE_X, Op.TRANSLATE_Y
    degrees, shear_x, shear_y, shift_x, shift_y = (masks[op] * magnitudes for op in geometric)
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    x = torch.arange(width, device=images.device) + 0.5
    y = torch.arange(height, device=images.device).unsqueeze(1) + 0.5
    dx, dy = x - width / 2, y - height / 2

    columns = ((cos * dx + width / 2 + shift_x) + (shear_x * y - sin * dy)).floor_()
    rows = ((sin * dx + shear_y * x) + (cos * dy + height / 2 + shift_y)).floor_()
    # One black pixel all round catches every position outside the image.
    columns, rows = columns.clamp_(-1, width).int(), rows.clamp_(-1, height).int()
    positions = columns.add_(rows, alpha=width + 2).add_(width + 3)
    return gather_pixels(pad(images, (1, 1, 1, 1)), positions.long())
