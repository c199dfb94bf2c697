"""SimCLR's augmentation for CIFAR, on a batch: a resized crop, color jitter and random grayscale.

The four jitters have a fixed order, and the hue rotates about the gray axis, so all images do the same work.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from usb_acr.io.view_spec import ViewSpec

RANDOM_VALUE_COUNT = 11
MIN_AREA, MAX_ASPECT_RATIO = 0.08, 4 / 3
JITTER_PROBABILITY, JITTER, HUE, GRAYSCALE_PROBABILITY = 0.8, 0.4, 0.1, 0.2


class ContrastiveAugmenter(nn.Module):
    """From a net's inputs [N, 3, H, W] and uniform `random` values [N, RANDOM_VALUE_COUNT] to other inputs."""

    mean: Tensor
    std: Tensor
    luma: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__()
        self.flip = spec.flip
        for name, values in ("mean", spec.mean), ("std", spec.std), ("luma", (0.299, 0.587, 0.114)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1))

    def forward(self, inputs: Tensor, random: Tensor) -> Tensor:
        images = self.jitter_colors(self.crop_images(inputs * self.std + self.mean, random[:, :5]), random[:, 5:])
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def crop_images(self, images: Tensor, random: Tensor) -> Tensor:
        area, aspect, x, y, flip = random.T
        side, stretch = (MIN_AREA + (1 - MIN_AREA) * area).sqrt(), MAX_ASPECT_RATIO ** (aspect - 0.5)
        width, height, zero = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1), 0 * area
        sign = torch.where((flip < 0.5) & self.flip, -1, 1)
        matrix = sign * width, zero, (1 - width) * (2 * x - 1), zero, height, (1 - height) * (2 * y - 1)
        grid = affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)

    def jitter_colors(self, images: Tensor, random: Tensor) -> Tensor:
        *amounts, jitter, grayscale = random.T.reshape(6, -1, 1, 1, 1)
        brightness, contrast, saturation, hue = ((2 * x - 1) * (jitter < JITTER_PROBABILITY) for x in amounts)
        images = (images * (1 + JITTER * brightness)).clamp(0, 1)
        images = images.lerp(self._to_gray(images).mean((2, 3), keepdim=True), -JITTER * contrast).clamp(0, 1)
        images = images.lerp(self._to_gray(images), -JITTER * saturation).clamp(0, 1)
        angle, tangent = 2 * math.pi * HUE * hue, (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
        rotated = images.lerp(images.mean(1, keepdim=True), 1 - angle.cos()) + angle.sin() * tangent
        images = rotated.clamp(0, 1)
        return torch.where(grayscale < GRAYSCALE_PROBABILITY, self._to_gray(images), images)

    def _to_gray(self, images: Tensor) -> Tensor:
        return (images * self.luma).sum(1, keepdim=True)
