"""The estimator `em`: a whole class distribution instead of ACR's three anchors. See docs/estimator.md."""

import torch
from torch import Tensor

from usb_acr.methods.acr.estimator import (
    ConsistencyTarget,
    Estimator,
    EstimatorConfig,
    Logits,
    TargetPair,
    Thresholds,
)
from usb_acr.methods.statistics import all_reduce_sum, count_labels, smooth_log, update_distribution


class AdaptivePrior(Estimator):
    """Both targets come from the balanced head, adjusted towards the estimate p. That head stays balanced.

    τ is the weight of log p, and never changes.
    """

    accepted: Tensor  # [C]: r, the running mean of the pseudo-labels that were trained on
    step: Tensor

    def __init__(self, prior: Tensor, config: EstimatorConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("estimate", torch.full_like(prior, 1 / len(prior)))
        self.register_buffer("accepted", torch.full_like(prior, 1 / len(prior)))
        self.register_buffer("tau", prior.new_tensor(config.tau_pseudo if config.tau is None else config.tau))
        self.register_buffer("step", prior.new_zeros((), dtype=torch.int64))

    def forward(self, f: Logits, g: Logits, is_unlabeled: Tensor, thresholds: Thresholds) -> TargetPair:
        z = g.weak + self.tau * smooth_log(self.estimate)
        labels, mask = z.argmax(-1), thresholds(z)(z)
        adjusted = g.strong + self.config.tau_balanced * smooth_log(self.accepted)
        if self.training:
            self._update_priors(g.weak, is_unlabeled, labels, mask)
        return ConsistencyTarget(f.strong, labels, mask), ConsistencyTarget(adjusted, labels, mask)

    def _update_priors(self, balanced: Tensor, is_unlabeled: Tensor, labels: Tensor, mask: Tensor) -> None:
        """One step of EM on the `balanced` head's logits [U, C] of the images under `is_unlabeled` [U]."""
        # log p has weight 1 here. At the pseudo-labels' weight, the estimate would reinforce itself.
        posteriors = (balanced + smooth_log(self.estimate)).softmax(-1)
        expected = (posteriors * is_unlabeled.unsqueeze(1)).sum(0) * (self.step >= self.config.warmup_steps)
        sums = all_reduce_sum(torch.stack([expected, count_labels(labels, mask, expected)]))
        update_distribution(self.estimate, sums[0], self.config.prior_momentum)
        update_distribution(self.accepted, sums[1], self.config.prior_momentum)
        self.step.add_(1)
