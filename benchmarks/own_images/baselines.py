"""The accuracy baselines: scikit-learn on the same backbone's L2-normalized class token."""

import numpy as np
from scipy.sparse import diags
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph


def fit_logistic_regression(labeled: np.ndarray, labels: np.ndarray, unlabeled: np.ndarray) -> LogisticRegression:
    return LogisticRegression(class_weight="balanced", max_iter=500).fit(labeled, labels)


def fit_label_spreading(labeled: np.ndarray, labels: np.ndarray, unlabeled: np.ndarray) -> LogisticRegression:
    """Label spreading on a 10-nearest-neighbor graph, with equal mass per class, then logistic regression."""
    features, (classes, indices) = np.concatenate([labeled, unlabeled]), np.unique(labels, return_inverse=True)
    affinity = kneighbors_graph(features, 10, mode="distance")
    affinity.data = (1 - affinity.data**2 / 2).clip(min=0) ** 3  # the cosine similarity, cubed
    affinity = affinity + affinity.T
    scale = diags(np.asarray(affinity.sum(1)).ravel().clip(min=1e-9) ** -0.5)
    affinity, initial_mass = scale @ affinity @ scale, np.zeros((len(features), len(classes)))
    initial_mass[np.arange(len(labels)), indices] = 1 / np.bincount(indices)[indices]
    mass = initial_mass
    for _ in range(40):
        mass = 0.9 * (affinity @ mass) + initial_mass
    pseudo_labels = classes[mass[len(labels) :].argmax(1)]
    return fit_logistic_regression(features, np.concatenate([labels, pseudo_labels]), unlabeled)


BASELINES = {"logistic regression": fit_logistic_regression, "label spreading": fit_label_spreading}
