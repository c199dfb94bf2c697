"""A small trainable net on top of a frozen one."""

from typing import Any, Self

from torch import Tensor, nn
from torch.nn.functional import layer_norm

from usb_acr.nets.base import Net


class FrozenNet(Net):
    """Takes images [N, 3, H, W], or the output of `embed`, [N, D]."""

    num_features = 256

    def __init__(self, frozen: Any, num_classes: int) -> None:
        super().__init__()
        self.frozen = frozen.requires_grad_(False).eval()
        self.blocks = nn.Sequential(nn.Linear(frozen.num_features, self.num_features), nn.ReLU())
        self.classifier = nn.Linear(self.num_features, num_classes)

    def embed(self, images: Tensor) -> Tensor:
        """Standardized, so that one learning rate serves every backbone."""
        features = self.frozen(images)["feat"].float()
        return layer_norm(features, features.shape[1:])

    def features(self, x: Tensor) -> Tensor:
        return self.blocks(self.embed(x) if x.ndim == 4 else x)

    def train(self, mode: bool = True) -> Self:
        self.training = mode  # only the frozen net depends on the mode, and it stays in evaluation mode
        return self
