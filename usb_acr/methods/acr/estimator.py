"""The interface of an estimator, which makes pseudo-labels that suit the unlabeled class distribution."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

ConfidenceMask = Callable[[Tensor], Tensor]  # conf(z): from logits [U, C] to a mask [U]
# Called once a step, with the logits that the standard head's pseudo-labels come from.
Thresholds = Callable[[Tensor], ConfidenceMask]


class Logits(NamedTuple):
    """One head's outputs for B labeled images, and for U unlabeled ones in a weak and V strong views."""

    labeled: Tensor  # [B, C]
    weak: Tensor  # [U, C]
    strong: Tensor  # [V, U, C]


class ConsistencyTarget(NamedTuple):
    """The strong views of one head, and their pseudo-labels."""

    logits: Tensor  # [V, U, C]
    pseudo_labels: Tensor  # [U]
    mask: Tensor  # [U]

    def compute_loss(self) -> Tensor:
        """Mean cross-entropy, in which masked-out images count as zero."""
        views = len(self.logits)
        losses = cross_entropy(self.logits.flatten(0, 1), self.pseudo_labels.repeat(views), reduction="none")
        return (losses * self.mask.repeat(views)).mean()


TargetPair = tuple[ConsistencyTarget, ConsistencyTarget]  # of the standard head and the balanced head


class EstimatorConfig(NamedTuple):
    """The arguments of `ACRLoss` of the same names."""

    tau_max: float
    tau_pseudo: float
    tau_balanced: float
    prior_momentum: float
    warmup_steps: int
    tau_period: int
    tau: float | None
    sample_mask: bool


class Estimator(nn.Module):
    """Its gates are tensor selections and its state changes in place, so that a step can be captured."""

    estimate: Tensor  # [C]: of the unlabeled class distribution
    tau: Tensor

    def forward(self, f: Logits, g: Logits, is_unlabeled: Tensor, thresholds: Thresholds) -> TargetPair:
        """In training mode, the images under the mask `is_unlabeled` [U] update the estimate."""
        raise NotImplementedError
