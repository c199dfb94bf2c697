"""Arguments for one call of `ACRLoss`: the standard head's logits, the balanced head's, and the targets."""

import torch
from torch.nn.functional import one_hot


def make_random_inputs(class_count, scale=5.0, labeled_count=6, unlabeled_count=10, view_count=2):
    shapes = (labeled_count,), (unlabeled_count,), (view_count, unlabeled_count)
    standard, balanced = (tuple(scale * torch.randn(*shape, class_count) for shape in shapes) for _ in range(2))
    return standard, balanced, torch.randint(class_count, (labeled_count,))


def make_confident_inputs(predictions, class_count):
    weak = 50.0 * one_hot(torch.as_tensor(predictions), class_count)
    logits = weak[:1], weak, weak[None]
    return logits, logits, torch.zeros(1, dtype=torch.long)
