"""Classification metrics, their confidence interval, and temperature scaling."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from usb_acr.training.metrics import ClassificationMetrics


def build_metrics(correct_counts, support):
    """Of `support[i]` images of class i, of which `correct_counts[i]` are classified correctly."""
    labels = torch.arange(len(support)).repeat_interleave(torch.tensor(support))
    is_correct = torch.cat([torch.arange(n) < correct for correct, n in zip(correct_counts, support, strict=True)])
    return ClassificationMetrics(one_hot((labels + ~is_correct) % len(support), len(support)).float(), labels)


@pytest.fixture
def metrics():
    """Class 2 has no image, and class 3 is never predicted. Each predicted class has probability 1/2."""
    predictions, labels = torch.tensor([0, 0, 0, 1, 0, 1]), torch.tensor([0, 0, 0, 1, 1, 3])
    return ClassificationMetrics(math.log(3) * torch.eye(4)[predictions], labels)


def test_per_class_metrics_match_hand_computed_values(metrics):
    assert metrics.support.tolist() == [3, 2, 0, 1]
    assert metrics.precision.tolist() == [3 / 4, 1 / 2, 0, 0]
    assert metrics.recall.tolist() == [1, 1 / 2, 0, 0]
    assert metrics.f1.tolist() == pytest.approx([6 / 7, 1 / 2, 0, 0])
    assert metrics.count_confusions() == [[0, 0, 3], [1, 0, 1], [1, 1, 1], [3, 1, 1]]


def test_log_dict_matches_hand_computed_means_over_present_classes(metrics):
    assert metrics.to_log_dict("eval") == pytest.approx(
        {
            "eval/loss": (4 * math.log(2) + 2 * math.log(6)) / 6,
            "eval/top-1-acc": 2 / 3,
            "eval/balanced_acc": 1 / 2,
            "eval/precision": 5 / 12,
            "eval/recall": 1 / 2,
            "eval/F1": 19 / 42,
        }
    )


def test_shot_groups_follow_the_labeled_counts_and_skip_absent_classes(metrics):
    results = metrics.to_results([5, 50, 20, 9])
    assert results["per_class_accuracy"] == [1, 0.5, None, 0] and results["scored_counts"] == [3, 2, 0, 1]
    assert [results[key] for key in ("balanced_accuracy", "many", "medium", "few")] == [0.5, 0.5, 0, 1]


def test_interval_matches_hand_computed_agresti_coull_bounds():
    # Recalls 0.9 and 0.7, and an effective size of 4 / (1/30 + 1/60) = 80. The center is 65.9208 / 83.8416 =
    # 0.78625, and the margin 1.96 · √(0.78625 · 0.21375 / 83.8416) + 0.5 / 80 = 0.09400.
    assert build_metrics([27, 42], [30, 60]).compute_interval() == pytest.approx([0.69225, 0.88026], abs=2e-5)


@pytest.mark.parametrize("recalls", [[0.9, 0.7, 0.5, 0.4], [0.99] * 4, [0.5] * 4], ids=str)
def test_interval_has_nominal_coverage_and_bounded_width(recalls):
    rng, support = np.random.default_rng(0), [40, 20, 8, 4]
    samples = rng.binomial(support, recalls, (300, 4))
    low, high = np.transpose([build_metrics(sample, support).compute_interval() for sample in samples])
    assert ((low <= np.mean(recalls)) & (np.mean(recalls) <= high)).mean() > 0.93
    assert (high - low).mean() < 0.36


@pytest.mark.filterwarnings("error")
def test_many_classes_with_few_samples_emit_no_warning():
    labels = torch.arange(100)
    metrics = ClassificationMetrics(torch.eye(127)[labels // 2 * 2], labels)
    assert metrics.to_log_dict("eval")["eval/precision"] == 0.25
    assert metrics.to_results([1] * 127)["balanced_accuracy"] == 0.5


@pytest.mark.filterwarnings("error")
def test_no_samples_give_none_and_emit_no_warning():
    metrics = ClassificationMetrics(torch.empty(0, 3), torch.empty(0, dtype=torch.int64))
    assert metrics.count_confusions() == []
    assert metrics.to_results([3, 2, 1]) == {
        **dict.fromkeys(["accuracy", "balanced_accuracy", "balanced_accuracy_interval", "many", "medium", "few"]),
        "scored_by": "held-out images",
        "per_class_accuracy": [None] * 3,
        "scored_counts": [0] * 3,
    }


def test_temperature_recovers_the_scale_of_overconfident_logits():
    logits = 2 * torch.randn(5000, 4)
    labels = logits.softmax(1).multinomial(1)[:, 0]
    assert ClassificationMetrics(3 * logits, labels).fit_temperature() == pytest.approx(3, rel=0.1)


def test_temperature_keeps_confidence_below_one_on_separable_samples():
    logits = 3 * torch.eye(2).repeat(5, 1)
    temperature = ClassificationMetrics(logits, logits.argmax(1)).fit_temperature()
    assert 0.9 < (logits / temperature).softmax(1).max() < 0.99
