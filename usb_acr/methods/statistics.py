"""Class histograms over the global batch, and their running means."""

import torch
import torch.distributed as dist
from torch import Tensor

SMOOTHING = 0.02  # the weight of the uniform distribution in `smooth_log`, so that no class can vanish


def count_labels(labels: Tensor, mask: Tensor, like: Tensor) -> Tensor:
    """The histogram of `labels` [U] under `mask` [U]. `bincount` would synchronize with the host."""
    return torch.zeros_like(like).scatter_add(0, labels, mask.to(like))


def all_reduce_sum(tensor: Tensor) -> Tensor:
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def update_distribution(mean: Tensor, counts: Tensor, momentum: float) -> Tensor:
    """Moves `mean` in place towards the normalized `counts`, and returns whether there were any."""
    total = counts.sum()
    updated = momentum * mean + (1 - momentum) * counts / total.clamp(min=0.5)
    mean.copy_(torch.where(total > 0, updated, mean))
    return total > 0


def smooth_log(distribution: Tensor) -> Tensor:
    return ((1 - SMOOTHING) * distribution + SMOOTHING / len(distribution)).log()
