"""The balanced head's two terms, on propagated labels. docs/estimator.md has the formulas."""

import torch
from torch import Tensor, nn

from usb_acr.methods.acr.loss import ACROutput

PENALTY = 0.05  # on the squared weights of a head, over the number of classes


class PropagationLoss(nn.Module):
    """For H heads at once. The first predicts, and each other one is trained without one fold of the labels."""

    labels: Tensor  # [H, L]: of the labeled images, or -1 where a head must not see one
    pseudo_labels: Tensor  # [H, N]: of all training images, or -1 for none
    log_priors: Tensor  # [2, H, C]: log π and log r, the distributions of those two

    def __init__(self, shape: tuple[int, int, int, int], threshold: float, consistency_weight: float) -> None:
        """`shape` is (H, L, N, C). `threshold` is the confidence that a propagated label needs."""
        super().__init__()
        head_count, labeled_count, image_count, class_count = shape
        self.threshold, self.consistency_weight = threshold, consistency_weight
        self.register_buffer("labels", torch.full((head_count, labeled_count), -1, dtype=torch.int32))
        self.register_buffer("pseudo_labels", torch.full((head_count, image_count), -1, dtype=torch.int32))
        self.register_buffer("log_priors", torch.zeros(2, head_count, class_count))

    @property
    def has_targets(self) -> bool:
        return bool((self.labels >= 0).any())

    def set_targets(self, labels: Tensor, pseudo_labels: Tensor) -> None:
        self.labels.copy_(labels)
        self.pseudo_labels.copy_(pseudo_labels)
        for log_priors, rows in zip(self.log_priors, (labels, pseudo_labels), strict=True):
            counts = torch.stack([row[row >= 0].bincount(minlength=log_priors.shape[1]) for row in rows])
            log_priors.copy_((counts / counts.sum(1, keepdim=True)).log())

    def forward(
        self, labeled: Tensor, labeled_rows: Tensor, strong: Tensor, unlabeled_rows: Tensor, weights: Tensor
    ) -> ACROutput:
        """`labeled` [B, H, C] and `strong` [U, H, C] are the logits of those rows of the training images."""
        pseudo_labels = self.pseudo_labels[:, unlabeled_rows].T.long()
        supervised = _compute_losses(labeled + self.log_priors[0], self.labels[:, labeled_rows].T.long())
        consistency = _compute_losses(strong + self.log_priors[1], pseudo_labels)
        penalty = PENALTY / (2 * labeled.shape[2]) * weights.square().sum()
        total = (supervised + self.consistency_weight * consistency).sum() + penalty
        zero, rate = total.new_zeros(()), (pseudo_labels[:, 0] >= 0).float().mean()
        return ACROutput(total, zero, supervised[0], zero, consistency[0], zero, rate, pseudo_labels[:, 0])


def _compute_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each head's mean cross-entropy [H], in which an image with the label -1 counts as zero."""
    log_likelihoods = logits.log_softmax(2).gather(2, labels.clamp(min=0).unsqueeze(2)).squeeze(2)
    return -(log_likelihoods * (labels >= 0)).mean(0)
