"""Two nets that are small enough to train from scratch on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from usb_acr.nets.base import Net

CORRELATION = 0.9  # in photos, between neighboring pixels and between the colors of one
EPSILON = 0.01  # added to each variance, which bounds the gain of the weakest components


class SmallConvNet(Net):
    """Four convolutions. It downsamples early, as at full size a CPU is bound by memory bandwidth."""

    num_features = 128

    def __init__(self, num_classes: int, **_: Any) -> None:
        super().__init__()
        shapes = (3, 32, 2, False), (32, 64, 1, True), (64, 128, 1, True), (128, 128, 1, False)
        self.blocks = nn.Sequential(*(_build_relu_block(*shape) for shape in shapes))
        self.classifier = nn.Linear(self.num_features, num_classes)

    def features(self, x: Tensor) -> Tensor:
        return self.blocks(x).mean((2, 3))


class WhitenedConvNet(Net):
    """Four convolutions, which are narrow while the image is large. The first one sees whitened patches."""

    num_features = 192

    def __init__(self, num_classes: int, **_: Any) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            _build_silu_block(WhitenedConv(24)),
            _build_silu_block(nn.Conv2d(24, 32, 3, padding=1, bias=False)),
            _build_silu_block(nn.Conv2d(32, 96, 3, padding=1, bias=False)),
            _build_silu_block(nn.Conv2d(96, self.num_features, 3, padding=1, bias=False), pool=False),
        )
        self.classifier = nn.Linear(self.num_features, num_classes)

    def features(self, x: Tensor) -> Tensor:
        return self.blocks(x).mean((2, 3))


class WhitenedConv(nn.Conv2d):
    """A 3×3 convolution of RGB. Most of a raw patch's variance is brightness, so SGD is slow to find edges.

    Whitening the weights is the same as whitening each patch, and costs nothing for each pixel.
    """

    whitening: Tensor

    def __init__(self, out_channels: int) -> None:
        super().__init__(3, out_channels, 3, padding=1, bias=False)
        positions = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
        colors = torch.full((3, 3), CORRELATION).fill_diagonal_(1)
        covariance = torch.kron(colors, CORRELATION ** torch.cdist(positions, positions))
        variances, axes = torch.linalg.eigh(covariance)
        self.register_buffer("whitening", axes * (variances + EPSILON).rsqrt() @ axes.T)

    def forward(self, images: Tensor) -> Tensor:
        weight = (self.weight.flatten(1) @ self.whitening).view(self.weight.shape)
        return nn.functional.conv2d(images, weight, padding=1)


def _build_silu_block(convolution: nn.Conv2d, pool: bool = True) -> nn.Sequential:
    return nn.Sequential(
        convolution,
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        # As in USB's WRN, so that `bn_momentum` decides, and the statistics are averaged like the weights.
        nn.BatchNorm2d(convolution.out_channels, momentum=0.001),
        nn.SiLU(),
    )


def _build_relu_block(in_channels: int, out_channels: int, stride: int, pool: bool) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


NET_CLASSES = {"small_convnet": SmallConvNet, "whitened_convnet": WhitenedConvNet}
