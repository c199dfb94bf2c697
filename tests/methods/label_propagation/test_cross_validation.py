"""The metrics of out-of-fold predictions."""

import numpy as np
import torch

from usb_acr.methods.label_propagation.cross_validation import CrossValidationMetrics
from usb_acr.training.metrics import ClassificationMetrics


def test_upper_bound_allows_for_the_labels_that_a_fold_head_lacked():
    labels = torch.arange(50).repeat_interleave(2)
    logits = torch.eye(50)[(labels + torch.arange(100) % 2) % 50]  # one of each class's two images is correct
    low, high = ClassificationMetrics(logits, labels).compute_interval()
    interval = CrossValidationMetrics(logits, labels, torch.arange(100), np.ones(100, bool)).compute_interval()
    assert interval[0] == low and interval[1] > high + 0.1
