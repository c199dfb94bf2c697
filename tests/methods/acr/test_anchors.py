"""The paper's estimators, `presence` and `counts`. As in the paper, f is the standard head and g the balanced."""

import pytest
import torch

from tests.methods.acr.support import make_confident_inputs, make_random_inputs
from usb_acr import ACRLoss
from usb_acr.data.splits import PROFILES, compute_long_tail


def compute_consistency(strong, target_logits, mask):
    return -strong.log_softmax(2)[:, mask, target_logits.argmax(1)[mask]].sum() / strong[..., 0].numel()


@pytest.mark.parametrize("estimator", ["presence", "counts"])
def test_tau_increases_from_consistent_to_uniform_to_reversed(estimator):
    taus, options = [], {"warmup_steps": 0, "tau_period": 50, "prior_momentum": 0.9, "estimator": estimator}
    for profile in "consistent", "uniform", "reversed":
        unlabeled_counts = torch.tensor(PROFILES[profile](compute_long_tail(4000, 100, 10))).float()
        criterion = ACRLoss(compute_long_tail(500, 100, 10), **options)
        for _ in range(101):
            criterion(*make_confident_inputs(unlabeled_counts.multinomial(64, replacement=True), 10))
        taus.append(criterion.tau.item())
    assert taus[0] + 0.2 < taus[1] < taus[2] - 0.2


def test_fixed_tau_is_constant_and_adjusts_the_pseudo_labels():
    criterion = ACRLoss([30, 10, 3], threshold=0, warmup_steps=0, tau_period=1, tau=0.7)
    for _ in range(5):
        f, g, targets = make_random_inputs(3)
        adjusted, mask = f[1] - 0.7 * criterion.log_labeled_prior, torch.ones(10, dtype=torch.bool)
        torch.testing.assert_close(criterion(f, g, targets).consistency, compute_consistency(f[2], adjusted, mask))
    assert criterion.tau == pytest.approx(0.7) and criterion.prior.std() > 0


def test_without_sample_mask_only_the_adjusted_logits_are_thresholded():
    criterion = ACRLoss([30, 10, 3], tau_pseudo=1, sample_mask=False)
    f, g, targets = make_random_inputs(3, unlabeled_count=99)
    output = criterion(f, g, targets)
    for term, strong, tau in (output.consistency, f[2], 2), (output.balanced_consistency, g[2], 1):
        adjusted = f[1] - tau * criterion.log_labeled_prior
        torch.testing.assert_close(term, compute_consistency(strong, adjusted, adjusted.softmax(1).amax(1) >= 0.95))
    default = ACRLoss([30, 10, 3], tau_pseudo=1)(f, g, targets)
    assert default.mask_rate > output.mask_rate and default.balanced_mask_rate > output.balanced_mask_rate


def test_prior_is_unchanged_without_confident_predictions():
    criterion = ACRLoss([3, 2, 2], warmup_steps=0)
    output = criterion(*make_random_inputs(3, scale=0))
    assert output.consistency == output.balanced_consistency == 0
    assert criterion.prior.tolist() == pytest.approx([1 / 3] * 3)
