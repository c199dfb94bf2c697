"""The paper's estimator: τ follows how near the unlabeled class distribution is to each of three anchors."""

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
from usb_acr.methods.statistics import all_reduce_sum, count_labels, update_distribution


class AdaptiveTau(Estimator):
    """τ falls when the unlabeled data looks like the labeled data, and rises when it looks reversed."""

    log_prior: Tensor  # [C]: log π
    anchors: Tensor  # [3, C]: π, uniform, π reversed
    distances: Tensor  # [3]: summed over the current period
    step: Tensor

    def __init__(self, prior: Tensor, config: EstimatorConfig, by_presence: bool) -> None:
        super().__init__()
        self.config, self.by_presence = config, by_presence
        uniform = torch.full_like(prior, 1 / len(prior))
        self.register_buffer("log_prior", prior.log(), persistent=False)
        self.register_buffer("anchors", torch.stack([prior, uniform, reverse_by_rank(prior)]))
        self.register_buffer("estimate", uniform)
        self.register_buffer("distances", uniform.new_zeros(3))
        self.register_buffer("tau", uniform.new_tensor(config.tau_max if config.tau is None else config.tau))
        self.register_buffer("step", uniform.new_zeros((), dtype=torch.int64))

    def forward(self, f: Logits, g: Logits, is_unlabeled: Tensor, thresholds: Thresholds) -> TargetPair:
        if self.training:
            self._update_tau()
        z_f = f.weak - self.tau * self.log_prior
        z_g = f.weak - self.config.tau_pseudo * self.log_prior  # f, not g: both targets come from the standard head
        is_confident = thresholds(z_f)
        mask_f, mask_g, g_is_confident = is_confident(z_f), is_confident(z_g), is_confident(g.weak)
        if self.config.sample_mask:
            mask_f, mask_g = mask_f | is_confident(f.weak), mask_g | g_is_confident
        if self.training:
            self._update_estimate(g.weak.argmax(-1), g_is_confident & is_unlabeled)
        standard = ConsistencyTarget(f.strong, z_f.argmax(-1), mask_f)
        return standard, ConsistencyTarget(g.strong, z_g.argmax(-1), mask_g)

    def _update_tau(self) -> None:
        """At the start of a period, sets τ from the last period's distances."""
        period, warmup = self.config.tau_period, self.config.warmup_steps
        new_period = self.step % period == 0
        if self.config.tau is None:
            tau = self.config.tau_max * (self.distances / period).softmax(0)[0]
            self.tau.copy_(torch.where(new_period & (self.step >= warmup), tau, self.tau))
        self.distances.masked_fill_(new_period, 0)

    def _update_estimate(self, predictions: Tensor, mask: Tensor) -> None:
        """Moves the estimate towards the histogram of the `predictions` [U] under `mask` [U]."""
        counts = all_reduce_sum(count_labels(predictions, mask, self.estimate))
        if self.by_presence:
            counts = counts.clamp(max=1)
        counts = counts * (self.step >= self.config.warmup_steps)
        active = update_distribution(self.estimate, counts, self.config.prior_momentum)
        self.distances.add_(active * compute_symmetric_kl(self.estimate, self.anchors))
        self.step.add_(1)


def reverse_by_rank(prior: Tensor) -> Tensor:
    """Give the largest class the smallest probability, and so on, in whatever order the classes come."""
    probabilities, classes = prior.sort(descending=True, stable=True)
    return torch.empty_like(prior).scatter(0, classes, probabilities.flip(0))


def compute_symmetric_kl(p: Tensor, q: Tensor) -> Tensor:
    """(KL(p‖q) + KL(q‖p)) / 2 over the last axis."""
    p = p.clamp(min=torch.finfo(p.dtype).tiny)  # the prior of a class that is never predicted decays to 0
    return ((p - q) * (p.log() - q.log())).sum(-1) / 2
