"""Detecting out-of-distribution images by their distance to the nearest reference images."""

import torch
from torch import Tensor, nn

REFERENCE_COUNT = 1024  # images whose features the model stores
NEIGHBOR_COUNT = 2  # the distance is a mean over this many, so that one outlying reference hides no others
# The threshold is this many interquartile ranges above the upper quartile of the references' log distances
# (after Tukey), and at least MIN_MARGIN above their median.
IQR_FACTOR, MIN_MARGIN = 1.1, 0.2
OUTLIER_FRACTION = 0.01  # of the labeled images may exceed it, and one more, as some labels are mistakes
CLUSTER_SIZE, CLUSTER_MARGIN = 10, 0.03  # a new reference's cluster must be this far below the threshold


def create_frozen_parameter(*shape: int, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    """Not a buffer, as the EMA model shares frozen parameters, and would copy a buffer at every step."""
    return nn.Parameter(torch.zeros(shape, dtype=dtype), requires_grad=False)


class OutOfDistributionDetector(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.references = create_frozen_parameter(REFERENCE_COUNT, width, dtype=torch.float16)
        self.padding = create_frozen_parameter(REFERENCE_COUNT)  # a huge distance for the unused rows
        self.threshold = create_frozen_parameter()

    def forward(self, features: Tensor) -> Tensor:
        """The score [N], which is positive for an out-of-distribution image."""
        return self._compute_log_distances(features, skipped=0) - self.threshold

    def fit(self, references: Tensor, labeled_count: int) -> None:
        """The first `labeled_count` references have labels."""
        self.references.zero_()[: len(references)] = references
        self.padding.fill_(1e12)[: len(references)] = 0
        if len(references) <= 2 * NEIGHBOR_COUNT:  # too few to estimate their distances
            self.threshold.fill_(1e3)
            return
        distances = self._compute_log_distances(references, skipped=1)  # each is nearest to itself
        low, median, high = distances.quantile(distances.new_tensor([0.25, 0.5, 0.75]))
        rank = min(labeled_count, 2 + int(OUTLIER_FRACTION * labeled_count))
        farthest = distances[:labeled_count].topk(rank).values[-1]
        self.threshold.copy_(torch.stack([high + IQR_FACTOR * (high - low), median + MIN_MARGIN, farthest]).max())

    def select_inliers(self, features: Tensor) -> Tensor:
        """A mask of the images that are in distribution, and whose neighbors are too.

        Outliers form clusters, and the few members below the threshold must not become references.
        """
        scores = smoothed = self(features)
        nearest = torch.cdist(features, features).topk(min(CLUSTER_SIZE, len(features)), largest=False).indices
        for _ in range(3):
            smoothed = smoothed[nearest].mean(1)
        return (scores <= 0) & (smoothed <= -CLUSTER_MARGIN)

    def _compute_log_distances(self, features: Tensor, skipped: int) -> Tensor:
        references = self.references.float()
        norms = references.square().sum(1) + self.padding
        squares = features.square().sum(1, keepdim=True) + norms - 2 * features @ references.T
        nearest = squares.topk(skipped + NEIGHBOR_COUNT, largest=False).values[:, skipped:]
        return nearest.mean(1).clamp(min=1e-6).log() / 2
