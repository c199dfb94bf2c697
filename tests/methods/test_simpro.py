"""SimPro against a direct implementation of its formulas. The symbols are those of docs/compare.md."""

import pytest
import torch

import usb_acr
from tests.support import TINY, build_algorithm, build_loop
from usb_acr import UserError


@pytest.mark.parametrize("threshold_key", ["p_cutoff", "simpro_p_cutoff"])
def test_loss_matches_the_formulas_across_prior_updates(threshold_key):
    loop = build_loop(TINY, imb_algorithm="simpro", simpro_period=2, uratio=2, **{threshold_key: 0.6})
    counts = torch.tensor(loop.state.data.labeled_counts)
    p, phi, unlabeled_sum, labeled_sum = torch.full((10,), 0.1), counts / counts.sum(), 0, 0
    epoch_ratio = ((118 + 364) / 16) / (118 / 8)  # batches in an unlabeled epoch, over those in a labeled one
    for step, spec in enumerate(loop.loader.iter_specs(0, 6), 1):
        batch, logits = loop.loader.build_batch(spec), 3 * torch.randn(8 + 3 * 16, 10)
        labeled, weak, *strong = logits.split([8, 16, 16, 16])
        q = (weak + 2 * p.log()).softmax(1)
        mask = q.amax(1) >= 0.6
        expected = -(labeled + 2 * phi.log()).log_softmax(1)[range(8), batch["y_lb"]].mean() / epoch_ratio
        expected -= sum((mask * (q * (view + 2 * phi.log()).log_softmax(1)).sum(1)).mean() for view in strong) / 2
        assert 0 < mask.sum() < 16
        actual = loop.state.method.step(lambda _, logits=logits: {"logits": logits}, batch).loss
        torch.testing.assert_close(actual, expected)
        unlabeled_sum, labeled_sum = unlabeled_sum + q[mask].sum(0), labeled_sum + batch["y_lb"].bincount(minlength=10)
        if step % 2 == 0:
            p = 0.9 * p + 0.1 * unlabeled_sum / (unlabeled_sum.sum() + 1)
            phi = 0.9 * phi + 0.1 * (unlabeled_sum + labeled_sum) / (unlabeled_sum + labeled_sum).sum()
            unlabeled_sum = labeled_sum = 0


def test_period_longer_than_the_run_is_rejected(tiny):
    with pytest.raises(UserError, match="never be updated"):
        usb_acr.train(tiny, imb_algorithm="simpro", simpro_period=13)


def test_building_it_as_a_usb_algorithm_is_rejected():
    with pytest.raises(UserError, match="not one of USB's classes"):
        build_algorithm(TINY, imb_algorithm="simpro")
