"""ACR's model and step: two heads on one backbone, four views in one forward pass, and the loss of both heads."""

from typing import Any

import torch
from torch import Tensor, nn

from usb_acr.data.dataset import DatasetInfo
from usb_acr.methods.acr.estimator import Logits, Thresholds
from usb_acr.methods.acr.loss import ACRLoss
from usb_acr.methods.acr.settings import ACRSettings
from usb_acr.settings.schema import Settings
from usb_acr.training.method import Batch, Forward, Method, Step


class DualHeadNet(nn.Module):
    """Adds the balanced head to a USB net, whose classifier serves as the standard head.

    `logits` is the head to predict with, so that whatever evaluates a USB net reads the right one. That is
    the balanced head, unless it is not trained.
    """

    def __init__(self, backbone: Any, num_classes: int, trains_balanced: bool = True) -> None:
        super().__init__()
        self.backbone, self.num_features, self.trains_balanced = backbone, backbone.num_features, trains_balanced
        self.balanced = nn.Linear(backbone.num_features, num_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        out = self.backbone(images)
        logits = self.balanced(out["feat"]) if self.trains_balanced else out["logits"]
        return {"logits": logits, "logits_standard": out["logits"], "feat": out["feat"]}

    def get_linear_heads(self) -> dict[str, nn.Module | None]:
        """For each output, the head that computes it from the features. None is the net's classifier."""
        return {"logits": self.balanced if self.trains_balanced else None, "logits_standard": None}


class ACRMethod(Method):
    model: DualHeadNet

    @staticmethod
    def build_model(net: nn.Module, settings: Settings, class_count: int) -> DualHeadNet:
        return DualHeadNet(net, class_count, settings.section(ACRSettings).balanced_head)

    def __init__(self, model: DualHeadNet, settings: Settings, data: DatasetInfo, device: torch.device) -> None:
        self.model, self.config = model, settings.section(ACRSettings)
        self.is_unlabeled = torch.from_numpy(data.is_unlabeled).to(device)
        self.criterion = ACRLoss(
            dict(zip(data.classes, data.labeled_counts, strict=True)),
            threshold=settings.method.p_cutoff,
            consistency_weight=settings.method.ulb_loss_ratio,
            **self.config.model_dump(exclude={"balanced_head"}),
        ).to(device)

    def step(self, forward: Forward, batch: Batch, thresholds: Thresholds | None = None) -> Step:
        images = torch.cat([batch[view] for view in ("x_lb", "x_ulb_w", "x_ulb_s_0", "x_ulb_s_1")])
        outputs = {name: _split_views(output, len(batch["x_lb"])) for name, output in forward(images).items()}
        terms = self.criterion(
            standard=outputs["logits_standard"],
            balanced=outputs["logits"] if self.config.balanced_head else None,
            targets=batch["y_lb"],
            is_unlabeled=self.is_unlabeled[batch["idx_ulb"]],
            thresholds=thresholds,
        )
        metrics = {
            "train/sup_loss": terms.labeled,
            "train/unsup_loss": terms.consistency,
            "train/util_ratio": terms.mask_rate,
            "train/balanced_sup_loss": terms.balanced_labeled,
            "train/balanced_unsup_loss": terms.balanced_consistency,
            "train/balanced_util_ratio": terms.balanced_mask_rate,
            "train/tau": self.criterion.tau,
        }
        return Step(terms.total, metrics, terms.pseudo_labels, {"terms": terms, "outputs": outputs})

    def scored_layers(self) -> tuple[nn.Module, nn.Module | None]:
        return self.model.backbone, self.model.get_linear_heads()[self.scored_output]

    def state_dict(self) -> dict[str, Any]:
        return {"acr": self.criterion.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.criterion.load_state_dict(saved["acr"])

    def results(self) -> dict[str, Any]:
        return {"tau": self.criterion.tau.item(), "acr_estimate": self.criterion.prior.tolist()}


def _split_views(output: Tensor, labeled_count: int) -> Logits:
    unlabeled = output[labeled_count:].unflatten(0, (3, -1))
    return Logits(labeled=output[:labeled_count], weak=unlabeled[0], strong=unlabeled[1:])
