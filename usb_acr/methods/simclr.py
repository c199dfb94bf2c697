"""The self-supervised baseline of ACR's supplement: SimCLR (Chen et al., ICML 2020), then only labels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from usb_acr.data.augmentation.contrastive import RANDOM_VALUE_COUNT, ContrastiveAugmenter
from usb_acr.data.dataset import DatasetInfo
from usb_acr.methods.baseline_settings import SimCLRSettings
from usb_acr.settings.schema import Settings
from usb_acr.training.method import Batch, Forward, Method, Step

PROJECTION_SIZE = 128


class ProjectionNet(nn.Module):
    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone, width = backbone, backbone.num_features
        self.projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_SIZE))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        out = self.backbone(images)
        return {"logits": out["logits"], "feat": out["feat"], "projected": self.projection(out["feat"])}


def compute_nt_xent(projected: Tensor, temperature: float) -> Tensor:
    """NT-Xent of [2N, D], in which rows i and N + i are views of one image, and form a positive pair."""
    rows, unit = torch.arange(len(projected), device=projected.device), normalize(projected.float())
    similarities = (unit @ unit.T / temperature).masked_fill(rows == rows.unsqueeze(1), -torch.inf)
    return cross_entropy(similarities, rows.roll(len(rows) // 2))


class SimCLR(Method):
    model: ProjectionNet

    @staticmethod
    def build_model(net: nn.Module, settings: Settings, class_count: int) -> ProjectionNet:
        return ProjectionNet(net)

    def __init__(self, model: ProjectionNet, settings: Settings, data: DatasetInfo, device: torch.device) -> None:
        assert data.views
        self.model, self.augmenter = model, ContrastiveAugmenter(data.views).to(device)
        self.config, self.optim, self.steps = settings.section(SimCLRSettings), settings.optim, 0
        self.pretraining_steps = self.ema_restart = int(self.config.pretrain_share * self.optim.steps)

    def step(self, forward: Forward, batch: Batch) -> Step:
        self.steps += 1
        if self.steps <= self.pretraining_steps:
            images = batch["x_ulb_w"].repeat(2, 1, 1, 1)
            random = torch.rand(len(images), RANDOM_VALUE_COUNT, device=images.device)
            out = forward(self.augmenter(images, random))
            name, loss = "train/unsup_loss", compute_nt_xent(out["projected"], self.config.temperature)
        else:
            out = forward(batch["x_lb"])
            name, loss = "train/sup_loss", cross_entropy(out["logits"].float(), batch["y_lb"])
        # DDP requires a gradient for the same parameters at each step.
        zero = 0 * (out["logits"].mean() + out["projected"].mean())
        return Step(loss + zero, {name: loss})

    def scored_layers(self) -> tuple[nn.Module, None]:
        return self.model.backbone, None

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.steps = saved["it"]

    def results(self) -> dict[str, Any]:
        return {"images_per_step": 2 * self.optim.uratio * self.optim.batch_size}
