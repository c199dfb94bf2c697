"""The estimator `em`. The symbols are those of docs/estimator.md."""

import pytest
import torch
from torch.nn.functional import one_hot

from tests.methods.acr.support import make_random_inputs
from usb_acr import ACRLoss


def test_terms_and_prior_match_the_formulas():
    criterion = ACRLoss([30, 10, 3], threshold=0.9, prior_momentum=0.5, warmup_steps=1, estimator="em")
    p = r = torch.full((3,), 1 / 3)
    for step in range(5):
        f, g, targets = make_random_inputs(3)
        log_p, log_r = ((0.98 * each + 0.02 / 3).log() for each in (p, r))
        confidences, labels = (g[1] + 2 * log_p).softmax(1).max(1)
        mask, output = confidences >= 0.9, criterion(f, g, targets)
        for term, logits in (output.consistency, f[2]), (output.balanced_consistency, g[2] + 2 * log_r):
            torch.testing.assert_close(term, -logits.log_softmax(2)[:, mask, labels[mask]].sum() / 20)
        p = (p + (g[1] + log_p).softmax(1).mean(0)) / 2 if step else p
        r = (r + one_hot(labels[mask], 3).float().mean(0)) / 2
        torch.testing.assert_close(criterion.prior, p)


@pytest.mark.slow
def test_prior_converges_from_a_degenerate_estimate_with_overlapping_classes():
    expected, criterion = torch.tensor([0.1, 0.6, 0.05, 0.25]), ACRLoss([9, 5, 3, 1], warmup_steps=0, estimator="em")
    criterion.adaptive.estimate.copy_(torch.tensor([1.0, 0, 0, 0]))
    for _ in range(1500):
        points = 1.5 * one_hot(expected.multinomial(64, replacement=True), 4) + torch.randn(64, 4)
        logits = points[:1], 1.5 * points, points[None]  # the weak logits are those of Bayes' rule
        criterion(logits, logits, torch.zeros(1, dtype=torch.long))
    assert (criterion.prior - expected).abs().sum() / 2 < 0.04
