"""Active learning, and the clustering of unknown images. docs/estimator.md has the formulas."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from usb_acr.methods.label_propagation.graph import NeighborGraph

SMOOTHING, SMOOTHING_STEPS = 0.7, 4
NOISE_VARIANCE = 0.3  # of a label around a linear function of the features
MAX_CLUSTERS, MIN_MEAN_CLUSTER_SIZE = 8, 5


def select_informative(labeled: Tensor, unlabeled: Tensor, probabilities: Tensor, count: int) -> list[int]:
    """Indices into the features `unlabeled` [U, D], with `probabilities` [U, C], the most informative first.

    Each is an uncertain image whose label would most reduce a linear model's variance on the other uncertain
    ones. A selected image counts as labeled from then on, so the next is dissimilar to it.
    """
    features = original = normalize(torch.cat([labeled, unlabeled]))
    adjacency = NeighborGraph(features, probabilities.shape[1]).adjacency
    for _ in range(SMOOTHING_STEPS):  # a label propagates to its neighbors, so it is informative about them
        features = SMOOTHING * (adjacency @ features) + (1 - SMOOTHING) * original
    labeled, unlabeled = normalize(features).split([len(labeled), len(unlabeled)])

    best, second = probabilities.topk(2).values.T
    uncertainty = 1 - (best - second) + 1e-6
    rarity = (probabilities / probabilities.sum(0).clamp(min=1).sqrt()).sum(1)
    second_moment = unlabeled.T @ (unlabeled * (uncertainty * rarity).unsqueeze(1))
    covariance = torch.linalg.inv(labeled.T @ labeled / NOISE_VARIANCE + torch.eye(unlabeled.shape[1]))
    influences = unlabeled @ covariance  # of each image's label on the model's weights
    weighted_influences, selected = influences @ second_moment, list[int]()
    for _ in range(min(count, len(unlabeled))):
        variances = (influences * unlabeled).sum(1) + NOISE_VARIANCE
        gains = uncertainty * (influences * weighted_influences).sum(1) / variances
        gains[selected] = -1
        selected.append(i := int(gains.argmax()))
        coefficients = influences @ unlabeled[i] / variances[i]
        for matrix in influences, weighted_influences:
            matrix.addr_(coefficients, matrix[i].clone(), alpha=-1)
    return selected


def cluster_features(features: Tensor) -> list[list[int]]:
    """The indices of each cluster: the largest cluster first, and in each the nearest to its centroid."""
    if len(features) < 2:
        return [[0]] * len(features)
    from sklearn.cluster import AgglomerativeClustering  # slow to import

    features, count = normalize(features), max(1, min(MAX_CLUSTERS, len(features) // MIN_MEAN_CLUSTER_SIZE))
    assignments = torch.from_numpy(AgglomerativeClustering(count).fit_predict(features.numpy()))
    clusters = sorted(((assignments == i).nonzero()[:, 0] for i in range(count)), key=len, reverse=True)
    return [x[(features[x] @ features[x].mean(0)).argsort(descending=True)].tolist() for x in clusters]
