import torch
from torch.nn.functional import one_hot

from usb_acr.labeling.review.selection import cluster_features, select_informative


def test_each_uncertain_cluster_is_selected_once():
    clusters = torch.arange(4).repeat_interleave(50)
    features = 4 * one_hot(clusters, 16) + 0.3 * torch.randn(200, 16)
    probabilities = torch.where((clusters == 0).unsqueeze(1), torch.tensor([0.99, 0.01]), 0.5)
    assert sorted(clusters[select_informative(features[:5], features, probabilities, 3)].tolist()) == [1, 2, 3]
    assert sorted(select_informative(features[:5], features[:7], probabilities[:7], 20)) == list(range(7))


def test_no_cluster_mixes_two_classes():
    labels = torch.tensor([0, 1, 2] * 12)
    clusters = cluster_features(4 * one_hot(labels, 8) + 0.2 * torch.randn(36, 8))
    assert all(len(set(labels[cluster].tolist())) == 1 for cluster in clusters)
    assert sorted(i for cluster in clusters for i in cluster) == list(range(36))
