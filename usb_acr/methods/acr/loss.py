"""The ACR objective (Wei and Gan, CVPR 2023). docs/method.md has the same formulas in the same order."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from usb_acr.errors import UserError
from usb_acr.methods.acr.anchors import AdaptiveTau
from usb_acr.methods.acr.em import AdaptivePrior
from usb_acr.methods.acr.estimator import Estimator, EstimatorConfig, Logits, Thresholds

ClassCounts = Sequence[float] | Mapping[str, float] | Tensor

ESTIMATORS: dict[str, Callable[[Tensor, EstimatorConfig], Estimator]] = {
    "presence": partial(AdaptiveTau, by_presence=True),
    "counts": partial(AdaptiveTau, by_presence=False),
    "em": AdaptivePrior,
}


class ACROutput(NamedTuple):
    """The result of calling an `ACRLoss`. All but `pseudo_labels` are scalars.

    `total` is the loss, of the terms `labeled`, `balanced_labeled`, `consistency` and `balanced_consistency`.
    `mask_rate` and `balanced_mask_rate` are the fractions of the unlabeled images that each head trained on.
    `pseudo_labels` [U] are the predicting head's, with -1 where an image was masked out.

    Example:
        >>> criterion(f, g, targets).total.backward()
    """

    total: Tensor
    labeled: Tensor
    balanced_labeled: Tensor
    consistency: Tensor
    balanced_consistency: Tensor
    mask_rate: Tensor
    balanced_mask_rate: Tensor
    pseudo_labels: Tensor


class ACRLoss(nn.Module):
    """The loss of a standard head `f` and a balanced head `g` on one backbone. Predict with `g`.

    One call in training mode is one step, and never synchronizes with the host. Under `torch.distributed`
    every rank must make that call, as the estimate is that of the global batch. π is the labeled prior.

    Args:
        class_counts: The labeled images in each of the C classes, in the order of the logits: a sequence, a
            tensor [C], or a mapping from class names.
        tau_max: The upper limit of the adaptive τ, by which `f`'s pseudo-labels subtract log π.
        tau_pseudo: The multiple of log π that `g`'s pseudo-labels subtract.
        tau_balanced: The multiple of log π that is added to `g`'s logits in its labeled loss.
        threshold: The softmax confidence that a pseudo-label needs.
        prior_momentum: The momentum of the estimated unlabeled class distribution.
        warmup_steps: The steps before that estimate starts. Until then τ is `tau_max`.
        tau_period: The steps between updates of τ.
        estimator: `presence` or `counts`, the paper's two histograms, or `em`, which needs no anchors.
        consistency_weight: The weight of both consistency terms.
        tau: A fixed τ, instead of the adaptive one.
        sample_mask: Whether a confident unadjusted prediction also passes an image's mask.

    Raises:
        UserError: A class has no labeled image, or an argument is out of range.

    Example:
        >>> criterion = ACRLoss([500, 50, 5])
        >>> f, g = ([torch.randn(8, 3), torch.randn(16, 3), torch.randn(2, 16, 3)] for _ in range(2))
        >>> criterion(f, g, targets=torch.randint(3, (8,))).total.shape
        torch.Size([])
    """

    log_labeled_prior: Tensor

    def __init__(
        self,
        class_counts: ClassCounts,
        tau_max: float = 2.0,
        tau_pseudo: float = 2.0,
        tau_balanced: float = 2.0,
        threshold: float = 0.95,
        prior_momentum: float = 0.99,
        warmup_steps: int = 3000,
        tau_period: int = 500,
        estimator: str = "presence",
        consistency_weight: float = 1.0,
        tau: float | None = None,
        sample_mask: bool = True,
    ) -> None:
        super().__init__()
        if estimator not in ESTIMATORS:
            raise UserError(f"estimator must be one of {', '.join(ESTIMATORS)}, not {estimator!r}.")
        for name, value in ("threshold", threshold), ("prior_momentum", prior_momentum):
            if not 0 <= value <= 1:
                raise UserError(f"{name} must be from 0 to 1, not {value}.")
        if tau_period < 1 or warmup_steps < 0:
            raise UserError("tau_period must be at least 1, and warmup_steps at least 0.")
        self.tau_pseudo, self.tau_balanced = tau_pseudo, tau_balanced
        self.threshold, self.consistency_weight = threshold, consistency_weight
        prior = compute_prior(class_counts)
        self.register_buffer("log_labeled_prior", prior.log())
        schedule = prior_momentum, warmup_steps, tau_period
        config = EstimatorConfig(tau_max, tau_pseudo, tau_balanced, *schedule, tau, sample_mask)
        self.adaptive = ESTIMATORS[estimator](prior, config)

    @property
    def tau(self) -> Tensor:
        """The τ that the last call used."""
        return self.adaptive.tau.clone()

    @property
    def prior(self) -> Tensor:
        """The estimate `u` of the unlabeled class distribution, [C]."""
        return self.adaptive.estimate.clone()

    def forward(
        self,
        standard: Sequence[Tensor],
        balanced: Sequence[Tensor] | None,
        targets: Tensor,
        is_unlabeled: Tensor | None = None,
        thresholds: Thresholds | None = None,
    ) -> ACROutput:
        """Computes one step's loss, for B labeled images and U unlabeled ones with V strong views.

        Args:
            standard: `f`'s logits of the labeled images [B, C], the weak view [U, C] and the strong [V, U, C].
            balanced: `g`'s logits, likewise. With None, its terms are zero, and the estimate uses its targets.
            targets: The class indices of the labeled images, [B].
            is_unlabeled: [U], false for labeled images in the unlabeled set, which the estimate leaves out.
            thresholds: Replaces `threshold`. From `f`'s adjusted logits to a function from logits to a mask.

        Raises:
            UserError: The logits have other shapes.
        """
        f = self._prepare_logits(standard)
        if balanced is None:
            g = f._replace(weak=f.weak - self.tau_pseudo * self.log_labeled_prior)
        else:
            g = self._prepare_logits(balanced)
        mask = f.weak.new_ones(len(f.weak), dtype=torch.bool) if is_unlabeled is None else is_unlabeled.bool()
        target_f, target_g = self.adaptive(f, g, mask, thresholds or (lambda _: self._is_confident))

        labeled = cross_entropy(f.labeled, targets)
        balanced_labeled = cross_entropy(g.labeled + self.tau_balanced * self.log_labeled_prior, targets)
        consistency, balanced_consistency = target_f.compute_loss(), target_g.compute_loss()
        rate, balanced_rate = target_f.mask.float().mean(), target_g.mask.float().mean()
        if balanced is None:
            balanced_labeled = balanced_consistency = balanced_rate = torch.zeros_like(labeled)
        total = labeled + balanced_labeled + self.consistency_weight * (consistency + balanced_consistency)

        final = target_f if balanced is None else target_g
        terms = labeled, balanced_labeled, consistency, balanced_consistency
        return ACROutput(total, *terms, rate, balanced_rate, torch.where(final.mask, final.pseudo_labels, -1))

    def _is_confident(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1).amax(-1) >= self.threshold

    def _prepare_logits(self, logits: Sequence[Tensor]) -> Logits:
        """The logits in float32, which the threshold needs, and with no gradient through the weak view."""
        labeled, weak, strong = logits
        classes = len(self.log_labeled_prior)
        if not (labeled.shape[1:] == weak.shape[1:] == (classes,) and strong.shape[1:] == weak.shape):
            raise UserError(
                f"Each head must give logits of shapes ([B, {classes}], [U, {classes}], [V, U, {classes}]), "
                f"not {tuple(list(part.shape) for part in logits)}."
            )
        return Logits(labeled.float(), weak.detach().float(), strong.float())


def compute_prior(class_counts: ClassCounts) -> Tensor:
    """π, the labeled class distribution, [C]."""
    names = list(class_counts) if isinstance(class_counts, Mapping) else range(len(class_counts))
    values = list(class_counts.values()) if isinstance(class_counts, Mapping) else class_counts
    counts = torch.as_tensor(values, dtype=torch.float32)
    if counts.ndim != 1 or len(counts) < 2 or not counts.isfinite().all():
        raise UserError("class_counts must hold one finite count for each of at least two classes.")
    if empty := [str(name) for name, count in zip(names, counts.tolist(), strict=True) if count <= 0]:
        raise UserError(f"No labeled image for class {', '.join(empty)}. Each class needs one or more.")
    return counts / counts.sum()
