"""Label propagation: a probe's balanced head learns the labels that a neighbor graph propagates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from usb_acr.data.dataset import DatasetInfo
from usb_acr.methods.acr.estimator import Logits
from usb_acr.methods.label_propagation import cross_validation
from usb_acr.methods.label_propagation.cross_validation import CrossValidationMetrics, FoldHeadsNet
from usb_acr.methods.label_propagation.graph import NeighborGraph
from usb_acr.methods.label_propagation.loss import PropagationLoss
from usb_acr.methods.label_propagation.probe import FEATURE_NORM
from usb_acr.settings.schema import Settings
from usb_acr.training.distributed import run_on_rank_zero
from usb_acr.training.method import Batch, Forward, Method, Step

LOGIT_SCALE = 10  # from least-squares scores, which run from 0 to 1, to logits
EM_STEPS = 100


class LabelPropagation(Method):
    model: FoldHeadsNet

    @staticmethod
    def build_model(probe: nn.Module, settings: Settings, class_count: int) -> FoldHeadsNet:
        """There is no cross-validation with a trainable backbone, which would see every fold."""
        return FoldHeadsNet(probe, class_count, cross_validation.FOLD_COUNT * settings.net.freeze_backbone)

    def __init__(self, model: FoldHeadsNet, settings: Settings, data: DatasetInfo, device: torch.device) -> None:
        self.model, self.optim, self.data, self.labels = model, settings.optim, data, torch.from_numpy(data.labels)
        self.unlabeled_start = data.unlabeled_start
        self.folds = cross_validation.assign_folds(data, len(model.fold_heads), settings.run.seed)
        shape = len(model.heads), len(data.labels), len(data.labels) + data.unlabeled_total, len(data.classes)
        self.criterion = PropagationLoss(shape, settings.method.p_cutoff, settings.method.ulb_loss_ratio).to(device)
        self.metrics: CrossValidationMetrics | None = None  # as of the last evaluation

    @torch.no_grad()
    def before_training(self, loader: Any) -> None:
        self.loader = loader
        if not self.criterion.has_targets:
            features = loader.projected_features.cpu()
            labels, pseudo_labels, solutions = run_on_rank_zero(lambda: self._propagate_labels(features))
            self.criterion.set_targets(labels, pseudo_labels)
            for head, solution in zip(self.model.heads, solutions, strict=True):
                head.weight.copy_(LOGIT_SCALE / FEATURE_NORM * solution[:-1].T)
                head.bias.copy_(LOGIT_SCALE * solution[-1])

    def step(self, forward: Forward, batch: Batch, with_all_views: bool = False) -> Step:
        """The loss needs one strong view and no weak one, but a plugin's subclass may read the others."""
        views = ["x_lb", "x_ulb_s_0", *["x_ulb_s_1", "x_ulb_w"] * with_all_views]
        outputs = forward(torch.cat([batch[view] for view in views]))
        parts = {name: x.split([len(batch[view]) for view in views]) for name, x in outputs.items()}
        labeled, strong, *_ = parts["logits_of_heads"]
        rows = batch["idx_ulb"] + self.unlabeled_start
        terms = self.criterion(labeled, batch["idx_lb"], strong, rows, self.model.concatenate_weights())
        metrics = {
            "train/balanced_sup_loss": terms.balanced_labeled,
            "train/balanced_unsup_loss": terms.balanced_consistency,
            "train/balanced_util_ratio": terms.balanced_mask_rate,
        }
        by_view = {name: Logits(x[0], x[3], torch.stack(x[1:3])) for name, x in parts.items() if with_all_views}
        return Step(terms.total, metrics, terms.pseudo_labels, {"terms": terms, "outputs": by_view})

    @torch.no_grad()
    def before_evaluation(self, ema_model: Any) -> None:
        self.loader.refit_ood_detector(ema_model.backbone)
        folds = torch.from_numpy(self.folds)
        if len(rows := torch.where(folds >= 0)[0]):
            logits = ema_model(self.loader.projected_features[rows])["logits_of_heads"].cpu()
            out_of_fold = logits[torch.arange(len(rows)), 1 + folds[rows]]
            is_evaluated = cross_validation.mask_unbiased(self.data, rows.numpy())
            self.metrics = CrossValidationMetrics(out_of_fold, self.labels[rows], rows, is_evaluated)

    def get_internal_metrics(self) -> CrossValidationMetrics | None:
        return self.metrics

    def estimate_prior(self, predict: Callable[..., list[Tensor]], temperature: float | None) -> dict[str, Any]:
        """Without the out-of-distribution images, and by EM if the model is calibrated."""
        logits, ood_scores = predict("ood_score")
        logits, results = logits[ood_scores <= 0], {"unknown_share": 1 - (ood_scores <= 0).double().mean().item()}
        if len(logits) and temperature:
            return {"unlabeled_prior": estimate_prior_by_em(logits / temperature).tolist(), **results}
        return super().estimate_prior(lambda: [logits], None) | results if len(logits) else results

    def scored_layers(self) -> tuple[nn.Module, nn.Module | None]:
        return self.model.backbone, self.model.balanced

    def state_dict(self) -> dict[str, Any]:
        return {"acr": self.criterion.state_dict(), **(self.metrics.state_dict() if self.metrics else {})}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.criterion.load_state_dict(saved["acr"])
        self.metrics = CrossValidationMetrics.from_checkpoint(saved)

    def results(self) -> dict[str, Any]:
        prior = self.criterion.log_priors[1, 0].exp().tolist()
        return {"acr_estimate": prior, "images_per_step": self.optim.batch_size * (1 + self.optim.uratio)}

    def _propagate_labels(self, features: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """For each head: the labels that it sees, its pseudo-labels, and its ridge solution."""
        labeled_count, is_inlier = len(self.labels), features[:, -1] <= 0
        is_inlier[:labeled_count] = True
        graph = NeighborGraph(features[is_inlier, :-1], len(self.data.classes))
        is_held_out = torch.from_numpy(self.folds == np.array([-2, *range(len(self.model.fold_heads))])[:, None])
        labels = torch.where(is_held_out, -1, self.labels)
        pseudo_labels, solutions = torch.full((len(labels), len(features)), -1), []
        for head_labels, head_pseudo_labels in zip(labels, pseudo_labels, strict=True):
            seeds = nn.functional.pad(head_labels, (0, len(graph.inputs) - labeled_count), value=-1)
            head_pseudo_labels[is_inlier], solution = graph.propagate(seeds, self.criterion.threshold)
            solutions.append(solution)
        pseudo_labels[:, :labeled_count][is_held_out] = -1  # so that a head never trains on its fold
        return labels, pseudo_labels, solutions


def estimate_prior_by_em(logits: Tensor) -> Tensor:
    """The maximum-likelihood class distribution, from calibrated `logits` [N, C] that assume a uniform one.

    Counting predictions would flatten it, as errors flow from large classes to small (Saerens et al., 2002).
    """
    likelihoods = logits.double().softmax(1)
    prior = likelihoods.mean(0)
    for _ in range(EM_STEPS):
        prior = prior * (likelihoods / (likelihoods @ prior).unsqueeze(1)).mean(0)
    return prior
