"""The values that the figures plot."""

import numpy as np
import torch

from usb_acr.data.dataset import DatasetInfo
from usb_acr.report.figures import plot_classes
from usb_acr.training.pseudo_labels import PseudoLabelLog


def test_precision_and_recall_use_the_last_pseudo_label_of_each_image():
    hidden_labels, labels = np.array([0, 0, 1, 1, -1, 2]), np.arange(3)
    info = DatasetInfo(list("abc"), labels, np.ones(6, bool), hidden_labels, labels, content=(), views=None)
    log = PseudoLabelLog(image_count=6, class_count=3, device=torch.device("cpu"))
    log.record(torch.tensor([0, 1, 2, 3, 4]), torch.tensor([2, 0, 0, 1, 1]), torch.tensor(0))
    log.record(torch.tensor([0, 3]), torch.tensor([0, -1]), torch.tensor(1))
    metrics = log.compute_metrics(info)
    assert metrics == {"pseudo_label_precision": [2 / 3, None, None], "pseudo_label_recall": [1, 0, None]}

    ((_, axes),) = plot_classes({**metrics, "classes": info.classes, "labeled_counts": [2, 3, 1]})
    plotted = [line.get_ydata() for line in axes.lines]  # from the class with most labels
    np.testing.assert_array_equal(plotted, [[np.nan, 2 / 3, np.nan], [0, 1, np.nan]])
