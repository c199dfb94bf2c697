"""Weak and strong views of a batch of images.

Nothing here uses a random generator: each image has a row of `RANDOM_VALUE_COUNT` uniform values in [0, 1),
and its view is a function of that row.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from usb_acr.data.augmentation.operations import Op, apply_operations, gather_pixels
from usb_acr.io.view_spec import ViewSpec

WEAK_VALUES, CUTOUT_VALUES, OPERATION_VALUES, MAX_OPERATIONS = 3, 3, 3, 3
RANDOM_VALUE_COUNT = WEAK_VALUES + CUTOUT_VALUES + MAX_OPERATIONS * OPERATION_VALUES


class Policy(NamedTuple):
    """A strong augmentation: some random operations, then a cutout."""

    op_count: int
    probability: float  # that each operation is applied
    magnitudes: dict[Op, list[float]]  # the equally likely values of each operation, in lists of one length
    cutouts: list[float]  # the equally likely extents. Both ends are painted, so 16 gives 17 pixels
    fill: tuple[int, int, int]


ENHANCEMENTS = Op.BRIGHTNESS, Op.CONTRAST, Op.COLOR, Op.SHARPNESS
SHEARS = Op.SHEAR_X, Op.SHEAR_Y
TRANSLATIONS = Op.TRANSLATE_X, Op.TRANSLATE_Y


def build_paper_policy(side: int) -> Policy:
    """Two operations, each applied half of the time at an integer level from 1 to 9; a cutout of half a side."""
    levels = [sign * level for sign in (-1, 1) for level in range(1, 10)]
    magnitudes: dict[Op, list[float]] = {
        **{op: [0.05 + 0.09 * abs(v) for v in levels] for op in ENHANCEMENTS},
        Op.POSTERIZE: [4 + int(0.4 * abs(v)) for v in levels],
        Op.SOLARIZE: [256 - int(25.6 * abs(v)) for v in levels],
        Op.ROTATE: [3 * v for v in levels],
        **{op: [0.03 * v for v in levels] for op in SHEARS},
        **{op: [int(0.03 * v * side) for v in levels] for op in TRANSLATIONS},
    }
    return Policy(2, 0.5, magnitudes, cutouts=[side // 2], fill=(127, 127, 127))


def build_usb_policy(side: int) -> Policy:
    """Three operations, always applied, at continuous levels; a cutout of up to half a side."""

    def sample_range(low: float, high: float) -> list[float]:
        return [low + (high - low) * (i + 0.5) / 1024 for i in range(1024)]

    magnitudes = {
        **{op: sample_range(0.05, 0.95) for op in ENHANCEMENTS},
        Op.POSTERIZE: sample_range(4, 8),
        Op.SOLARIZE: sample_range(0, 256),
        Op.ROTATE: sample_range(-30, 30),
        **{op: sample_range(-0.3, 0.3) for op in SHEARS},
        **{op: sample_range(-0.3 * side, 0.3 * side) for op in TRANSLATIONS},
    }
    return Policy(3, 1, magnitudes, cutouts=sample_range(0, side / 2), fill=(125, 123, 114))


class Augmenter(nn.Module):
    """Makes views of uint8 images [N, 3, H, W] from their `random` values [N, RANDOM_VALUE_COUNT]."""

    magnitudes: Tensor
    cutouts: Tensor
    fill: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__()
        self.spec = spec
        policy = build_paper_policy(spec.size) if spec.policy == "paper" else build_usb_policy(spec.size)
        self.op_count, self.probability = policy.op_count, policy.probability
        unused = [0.0] * len(policy.magnitudes[Op.ROTATE])
        mean, std = torch.tensor(spec.mean).view(3, 1, 1), torch.tensor(spec.std).view(3, 1, 1)
        self.register_buffer("magnitudes", torch.tensor([policy.magnitudes.get(op, unused) for op in Op]))
        self.register_buffer("cutouts", torch.tensor(policy.cutouts, dtype=torch.float32))
        self.register_buffer("fill", torch.tensor(policy.fill, dtype=torch.uint8).view(3, 1, 1))
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("offset", -mean / std)

    def apply_weak(self, images: Tensor, random: Tensor) -> Tensor:
        """A random crop of the reflect-padded image, flipped half of the time."""
        height, width = images.shape[2:]
        vertical, horizontal, flip = random[:, :WEAK_VALUES].split(1, dim=1)
        rows, columns = self._sample_window(height, vertical), self._sample_window(width, horizontal)
        if self.spec.flip:
            columns = torch.where(flip < 0.5, columns.flip(1), columns)
        return gather_pixels(images, (rows * width).unsqueeze(2) + columns.unsqueeze(1))

    def apply_strong(self, weak: Tensor, random: Tensor) -> Tensor:
        """The policy's operations and cutout, on top of weak views."""
        ops, magnitudes = self.sample_operations(random)
        for i in range(self.op_count):
            weak = apply_operations(weak, ops[:, i], magnitudes[:, i])
        return self.apply_cutout(weak, random)

    def sample_operations(self, random: Tensor) -> tuple[Tensor, Tensor]:
        """Operations and their magnitudes, each [N, op_count]."""
        values = random[:, WEAK_VALUES + CUTOUT_VALUES :].unflatten(1, (MAX_OPERATIONS, -1))
        which, level, applied = values[:, : self.op_count].unbind(2)
        ops = _to_index(which, len(Op)) * (applied < self.probability)
        return ops, self.magnitudes[ops, _to_index(level, self.magnitudes.shape[1])]

    def apply_cutout(self, images: Tensor, random: Tensor) -> Tensor:
        """Paint a square around a random center: shifted inward at the top and left, else clipped."""
        vertical, horizontal, size = random[:, WEAK_VALUES : WEAK_VALUES + CUTOUT_VALUES].split(1, dim=1)
        extent = self.cutouts[_to_index(size, len(self.cutouts))]

        def compute_mask(length: int, center: Tensor) -> Tensor:
            start = (center * length - extent / 2).clamp(min=0).floor()
            positions = torch.arange(length, device=images.device)
            return ((positions >= start) & (positions <= start + extent)).to(torch.uint8)

        rows, columns = compute_mask(images.shape[2], vertical), compute_mask(images.shape[3], horizontal)
        square = rows[:, None, :, None] * columns[:, None, None, :]
        return images + square * (self.fill - images)  # overflows and back; faster than `where` on a CPU

    def normalize(self, images: Tensor) -> Tensor:
        """A net's input: float32, channels-last."""
        return images.float().mul_(self.scale).add_(self.offset).contiguous(memory_format=torch.channels_last)

    def _sample_window(self, length: int, random: Tensor) -> Tensor:
        """The positions [N, length] of a random window on an axis that is reflected at both ends."""
        padding, last = min(self.spec.padding, length - 1), length - 1
        positions = torch.arange(length, device=random.device) + _to_index(random, 2 * padding + 1) - padding
        return last - (last - positions.abs()).abs()


def _to_index(random: Tensor, choices: int) -> Tensor:
    return (random * choices).long().clamp(max=choices - 1)
