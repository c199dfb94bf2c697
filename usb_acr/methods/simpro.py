"""SimPro (Du, Han and Huang, ICML 2024): one head, and EM for the unlabeled class prior.

docs/compare.md has the formulas.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from usb_acr.data.dataset import DatasetInfo
from usb_acr.methods.baseline_settings import SimProSettings
from usb_acr.methods.statistics import all_reduce_sum, count_labels
from usb_acr.settings.schema import Settings
from usb_acr.training.method import Batch, Forward, Method, Step


class Priors(nn.Module):
    """`unlabeled` is p, the unlabeled prior, and `trained` is φ, the prior of all that the loss has seen."""

    unlabeled: Tensor
    trained: Tensor
    counts: Tensor  # S and L, since the last update
    steps: Tensor

    def __init__(self, class_counts: Tensor, config: SimProSettings) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("unlabeled", torch.full_like(class_counts, 1 / len(class_counts)))
        self.register_buffer("trained", class_counts / class_counts.sum())
        self.register_buffer("counts", torch.zeros(2, len(class_counts)))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def compute_adjustment(self, prior: Tensor) -> Tensor:
        return (prior**self.config.tau + 1e-12).log()

    def update(self, accepted: Tensor, labels: Tensor) -> None:
        """`accepted` [C] is the sum of the soft labels that passed the threshold."""
        labeled = count_labels(labels, torch.ones_like(labels), like=accepted)
        self.counts += all_reduce_sum(torch.stack([accepted, labeled]))
        self.steps += 1
        is_due = self.steps % self.config.period == 0
        unlabeled, both, weight = self.counts[0], self.counts.sum(0), is_due * (1 - self.config.momentum)
        self.unlabeled.lerp_(unlabeled / (unlabeled.sum() + 1), weight)
        self.trained.lerp_(both / both.sum(), weight)
        self.counts *= ~is_due


class SimPro(Method):
    @staticmethod
    def build_model(net: nn.Module, settings: Settings, class_count: int) -> nn.Module:
        return net

    def __init__(self, net: nn.Module, settings: Settings, data: DatasetInfo, device: torch.device) -> None:
        config = settings.section(SimProSettings)
        self.model, self.priors = net, Priors(torch.tensor(data.labeled_counts).float(), config).to(device)
        self.threshold = settings.method.p_cutoff if config.p_cutoff is None else config.p_cutoff
        self.unlabeled_weight = settings.method.ulb_loss_ratio
        # So that a labeled image weighs as much as an unlabeled one, though it is sampled more often.
        self.labeled_weight = settings.optim.uratio * len(data.labels) / len(data.is_unlabeled)

    def step(self, forward: Forward, batch: Batch) -> Step:
        views, priors = [batch[view] for view in ("x_lb", "x_ulb_w", "x_ulb_s_0", "x_ulb_s_1")], self.priors
        labeled, weak, *strong = forward(torch.cat(views))["logits"].float().split([len(x) for x in views])

        soft_labels = (weak.detach() + priors.compute_adjustment(priors.unlabeled)).softmax(1)
        confidences, predictions = soft_labels.max(1)
        mask = confidences >= self.threshold
        accepted, adjustment = soft_labels * mask.unsqueeze(1), priors.compute_adjustment(priors.trained)
        supervised = self.labeled_weight * cross_entropy(labeled + adjustment, batch["y_lb"])
        consistency = cross_entropy(torch.cat(strong) + adjustment, accepted.repeat(2, 1))
        priors.update(accepted.sum(0), batch["y_lb"])

        metrics = {"train/sup_loss": supervised, "train/unsup_loss": consistency}
        metrics["train/util_ratio"] = mask.float().mean()
        loss = supervised + self.unlabeled_weight * consistency
        return Step(loss, metrics, torch.where(mask, predictions, -1))

    def state_dict(self) -> dict[str, Any]:
        return {"simpro": self.priors.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.priors.load_state_dict(saved["simpro"])
