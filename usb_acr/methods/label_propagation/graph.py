"""Propagating labels over a k-nearest-neighbor graph.

After Zhou et al. (NeurIPS 2003) and Iscen et al. (CVPR 2019). docs/estimator.md has the formulas.
"""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from usb_acr.methods.statistics import smooth_log

NEIGHBOR_COUNT = 5
CANDIDATE_COUNT = 16  # the nearest by their features, from which the second graph selects its neighbors
MAX_SEARCHED = 30_000  # images that can be another's neighbor, so that the time is linear beyond that
ALPHA, ITERATIONS = 0.85, 30  # enough iterations for α to that power to be under 1%
RIDGE_PENALTY, LABEL_WEIGHT = 10.0, 5.0
REFINEMENTS, HEAD_WEIGHT, MASS_WEIGHT, TAU = 6, 15.0, 2.0, 3.0
PSEUDO_COUNT = 20  # added to every class, as the prior of a small unlabeled set is mostly sampling noise
CHUNK_SIZE = 2048


class NeighborGraph:
    """Of `features` [N, D]."""

    def __init__(self, features: Tensor, class_count: int) -> None:
        features = normalize(features)
        self.inputs, self.class_count = pad(features, (0, 1), value=1), class_count
        self.cosines, self.candidates = _find_neighbors(features)
        self.adjacency = self._build_adjacency(self.cosines)

    def propagate(self, labels: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        """From `labels` [N], with -1 for none: the pseudo-labels [N], and a linear head [D + 1, C]."""
        is_unlabeled = labels < 0
        largest, predictions = self._diffuse(self.adjacency, labels).max(1)
        targets = torch.where(is_unlabeled & (largest > 0), predictions, labels)

        # A head fitted to those shows which features matter. The second graph also uses that head's scores.
        scores = self.inputs @ self._fit_ridge(targets, labels)
        scores = normalize(scores - scores.mean(0))
        similarities = torch.stack([(scores * scores[column]).sum(1) for column in self.candidates.T], 1)
        adjacency = self._build_adjacency((self.cosines + similarities) / 2)
        log_mass = self._diffuse(adjacency, labels).clamp(min=1e-20).log()

        # So far every class has had the same weight, so one that is rare among the unlabeled is over-predicted.
        for _ in range(REFINEMENTS):
            counts = targets[is_unlabeled & (targets >= 0)].bincount(minlength=self.class_count) + PSEUDO_COUNT
            z = self.inputs @ self._fit_ridge(targets, labels) * HEAD_WEIGHT + log_mass * MASS_WEIGHT
            confidences, predictions = (z + smooth_log(counts / counts.sum()) * TAU).softmax(1).max(1)
            targets = torch.where(is_unlabeled & (confidences >= threshold), predictions, labels)
        return targets, self._fit_ridge(targets, labels)

    def _build_adjacency(self, similarities: Tensor) -> Tensor:
        """S: sparse, symmetric, and normalized by the degrees."""
        size = len(similarities)
        weights, selected = similarities.topk(min(NEIGHBOR_COUNT, similarities.shape[1]))
        sources = torch.arange(size).repeat_interleave(weights.shape[1])
        edges = torch.stack([sources, self.candidates.gather(1, selected).flatten()])
        edges, weights = torch.cat([edges, edges.flip(0)], 1), weights.flatten().clamp(min=0).pow(3).repeat(2)
        degrees = torch.zeros(size).index_add(0, edges[0], weights).clamp(min=1e-12)
        weights = weights / degrees[edges].sqrt().prod(0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")  # that CSR is in beta
            return torch.sparse_coo_tensor(edges, weights, (size, size), check_invariants=False).to_sparse_csr()

    def _diffuse(self, adjacency: Tensor, labels: Tensor) -> Tensor:
        """Z ← α·S·Z + Y, where each class has the same mass in Y, however few its labels."""
        seeds = one_hot(labels + 1, self.class_count + 1)[:, 1:].float()
        mass = seeds = seeds / seeds.sum(0).clamp(min=1)
        for _ in range(ITERATIONS):
            mass = torch.addmm(seeds, adjacency, mass, alpha=ALPHA)
        return mass

    def _fit_ridge(self, targets: Tensor, labels: Tensor) -> Tensor:
        """Class-balanced ridge regression from the features and a constant to one-hot `targets`."""
        weights = (targets >= 0) / (targets + 1).bincount()[targets + 1]
        weights = weights / weights.mean() * torch.where(labels >= 0, LABEL_WEIGHT, 1)
        weighted, width = self.inputs * weights.unsqueeze(1), self.inputs.shape[1]
        sums = torch.zeros(self.class_count, width).index_add(0, targets.clamp(min=0), weighted)
        return torch.linalg.solve(weighted.T @ self.inputs + RIDGE_PENALTY * torch.eye(width), sums.T)


def _find_neighbors(features: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and the indices of each image's candidates."""
    size, generator = len(features), torch.Generator().manual_seed(0)
    searched = torch.randperm(size, generator=generator)[:MAX_SEARCHED].sort()[0]
    database, count = features[searched], min(CANDIDATE_COUNT, len(searched) - 1)
    # All is allocated once: small results between large, freed blocks would grow the heap by gigabytes.
    block, values = torch.empty(min(size, CHUNK_SIZE), len(searched)), torch.empty(size, count)
    indices = torch.empty(size, count, dtype=torch.int64)
    for rows in torch.arange(size).split(CHUNK_SIZE):
        cosines = torch.mm(features[rows], database.T, out=block[: len(rows)])
        positions = torch.searchsorted(searched, rows).clamp(max=len(searched) - 1)
        is_searched = searched[positions] == rows
        cosines[is_searched.nonzero()[:, 0], positions[is_searched]] = -2  # excludes self-loops
        values[rows], indices[rows] = cosines.topk(count)
    return values, searched[indices]
