"""Propagation over the neighbor graph, against scikit-learn and closed forms."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import kneighbors_graph
from sklearn.semi_supervised import LabelSpreading
from torch.nn.functional import one_hot

from usb_acr.methods.label_propagation import graph
from usb_acr.methods.label_propagation.graph import NeighborGraph


def diffuse_labels(features, labels, class_count):
    neighbor_graph = NeighborGraph(features, class_count)
    return neighbor_graph._diffuse(neighbor_graph.adjacency, labels)


def compute_affinities(features, _):
    """As docs/estimator.md specifies: 5 neighbors, weighted by the cubed cosine, and symmetrized."""
    weights = kneighbors_graph(features, 5, mode="distance", metric="cosine")
    weights.data = (1 - weights.data) ** 3
    return (weights + weights.T).toarray()


def test_diffusion_matches_scikit_learn_label_spreading():
    features, labels = torch.randn(60, 8), torch.tensor([0, 0, 0, 1, 2] + [-1] * 55)
    spreading = LabelSpreading(compute_affinities, alpha=0.85, max_iter=1000, tol=1e-9)
    expected = spreading.fit(features.double().numpy(), labels.numpy()).label_distributions_
    # scikit-learn gives every label the same mass, instead of every class, and normalizes each row.
    actual = diffuse_labels(features, labels, 3) * torch.tensor([3, 1, 1])
    np.testing.assert_allclose(actual / actual.sum(1, keepdim=True), expected, atol=0.005)


def test_diffusion_matches_the_closed_form_on_a_complete_graph():
    """Six equidistant points give S = (J − I) / 5, with eigenvalues 1 and −1/5, and Z = Σ (0.85 S)ᵏ Y for k ≤ 30."""
    actual = diffuse_labels(torch.eye(6) + 1, torch.tensor([0, 0, 1, -1, -1, -1]), 2)
    seeds = torch.tensor([[0.5, 0], [0.5, 0], [0, 1], [0, 0], [0, 0], [0, 0]])
    torch.testing.assert_close(actual, (1 - 0.85**31) / 0.15 / 6 + (seeds - 1 / 6) / 1.17)


@pytest.mark.parametrize("max_searched", [30_000, 150])
def test_one_label_propagates_along_a_whole_arc(max_searched, monkeypatch):
    """The far end of each arc is nearer to the other arc's label."""
    monkeypatch.setattr(graph, "MAX_SEARCHED", max_searched)
    angles = torch.cat([torch.linspace(0, 2.5, 100), torch.linspace(3.1, 5.6, 100)])
    labels = torch.full((200,), -1)
    labels[0], labels[100] = 0, 1
    pseudo_labels, _ = NeighborGraph(torch.stack([angles.cos(), angles.sin()], 1), 2).propagate(labels, 0.95)
    mask = pseudo_labels >= 0
    assert mask.sum() > 150 and torch.equal(pseudo_labels[mask], (torch.arange(200) // 100)[mask])


def test_refinement_reduces_false_positives_of_a_rare_unlabeled_class(monkeypatch):
    true_labels = torch.tensor([0] * 40 + [1] * 4 + [0] * 20 + [1] * 2000)
    neighbor_graph = NeighborGraph(2.5 * one_hot(true_labels, 8) + torch.randn(len(true_labels), 8), 2)
    labels = torch.where(torch.arange(len(true_labels)) < 44, true_labels, -1)
    refined, _ = neighbor_graph.propagate(labels, 0.95)
    monkeypatch.setattr(graph, "REFINEMENTS", 0)
    unrefined, _ = neighbor_graph.propagate(labels, 0.95)
    assert (refined[64:] == 0).sum() < 0.7 * (unrefined[64:] == 0).sum()
