"""The loss on propagated labels, against the formula in docs/estimator.md."""

import torch
from torch.nn.functional import cross_entropy

from usb_acr.methods.label_propagation.loss import PropagationLoss


def test_total_sums_the_formula_over_the_heads():
    labels, pseudo_labels = torch.tensor([[0, 0, 1], [0, -1, 1]]), torch.tensor([[0, 0, 1, 1, 1], [0, -1, 1, 0, -1]])
    criterion = PropagationLoss((2, 3, 5, 2), threshold=0.95, consistency_weight=2)
    criterion.set_targets(labels, pseudo_labels)
    labeled, strong, weights = torch.randn(3, 2, 2), torch.randn(5, 2, 2), torch.randn(4, 6)
    expected = 0.05 / 4 * weights.square().sum()
    for head in range(2):
        for logits, targets, weight in (labeled, labels[head], 1), (strong, pseudo_labels[head], 2):
            prior = targets[targets >= 0].bincount() / (targets >= 0).sum()
            losses = cross_entropy(logits[:, head] + prior.log(), targets, ignore_index=-1, reduction="none")
            expected = expected + weight * losses.mean()
    torch.testing.assert_close(criterion(labeled, torch.arange(3), strong, torch.arange(5), weights).total, expected)
