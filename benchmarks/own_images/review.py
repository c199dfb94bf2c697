"""The benefit of reviews. The dataset's true labels simulate the annotator."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import usb_acr
from benchmarks.own_images.datasets import MANY_CLASSES, Labels, Task, compute_link_name
from benchmarks.own_images.evaluation import Metrics, Options, compute_balanced_accuracy, suppress_output, train_run
from usb_acr.io.spreadsheet import write_csv
from usb_acr.labeling.merge import merge_annotations
from usb_acr.labeling.review.lists import Review

ROUND_COUNT = 3
NOISE_RATE = 0.05


def measure_rounds(task: Task, directory: Path, options: Options, other_datasets: list[list[str]]) -> Metrics:
    """Three rounds of 20 suggested labels, against 60 and 120 random ones.

    With more than MANY_CLASSES classes, the counts are five times as large.
    """
    count = 100 if len(set(task.labeled.values())) > MANY_CLASSES else 20
    true_labels = {f"unlabeled/{compute_link_name(path)}": label for path, label in task.unlabeled.items()}

    def compute_test_accuracy(run: usb_acr.Run) -> float:
        return compute_balanced_accuracy(usb_acr.load(run).predict(list(task.test)), task.test)

    def annotate_images(paths: list[str], labels: Labels, data_dir: Path) -> None:
        annotations_path = data_dir.with_name("annotations.csv")
        write_csv(["path", "label"], [(path, labels[path]) for path in paths], annotations_path)
        merge_annotations(data_dir, annotations_path)

    runs = [train_run(data_dir := task.write_symlinks(directory / "data"), options)]
    for labels in [true_labels] * ROUND_COUNT + [corrupt_labels(true_labels)]:  # the last must report a loss
        with suppress_output():
            annotate_images([row.path for row in usb_acr.load(runs[-1]).suggest(count)], labels, data_dir)
            runs.append(usb_acr.retrain(runs[-1]))
    accuracies = [compute_test_accuracy(run) for run in runs]
    metrics = {"initial accuracy": accuracies[0], "gain from suggested labels": accuracies[ROUND_COUNT] - accuracies[0]}

    shuffled_paths = np.random.default_rng(0).permutation(sorted(true_labels)).tolist()
    for title, factor in ("as many", 1), ("twice as many", 2):
        data_dir = task.write_symlinks(directory / f"random{factor}" / "data")
        annotate_images(shuffled_paths[: factor * ROUND_COUNT * count], true_labels, data_dir)
        metrics[f"gain from {title} random labels"] = (
            compute_test_accuracy(train_run(data_dir, options)) - accuracies[0]
        )

    changes, true_changes = [run.results["change"] for run in runs[1:]], np.diff(accuracies)
    reported_changes = 100 * np.array([change["balanced_accuracy"] for change in changes])
    low, high = 100 * np.array([change["interval"] for change in changes]).T
    return metrics | {
        "reported gain from suggested labels": reported_changes[:ROUND_COUNT].sum(),
        "round of wrong labels: true change": true_changes[-1],
        "round of wrong labels: reported change": reported_changes[-1],
        "reported change, mean absolute error": np.abs(reported_changes - true_changes).mean(),
        "reported change, interval coverage": 100 * ((low <= true_changes) & (true_changes <= high)).mean(),
    }


def measure_label_noise(task: Task, directory: Path, options: Options, other_datasets: list[list[str]]) -> Metrics:
    """Corrupts a random NOISE_RATE of the labels, and measures how many of them the list `check label` finds."""
    shuffled_paths = np.random.default_rng(0).permutation(sorted(task.labeled)).tolist()
    wrong_labels = corrupt_labels(task.labeled)
    corrupted = {path: wrong_labels[path] for path in shuffled_paths[: round(NOISE_RATE * len(shuffled_paths))]}
    run = train_run(replace(task, labeled=task.labeled | corrupted).write_symlinks(directory / "data"), options)
    listed_names = {Path(row.path).name for row in Review(usb_acr.load(run)).list_suspect_labels()}
    return {
        "`check label`: recall": 100 * np.mean([compute_link_name(path) in listed_names for path in corrupted]),
        "`check label`: rows per corrupted label": 100 * len(listed_names) / len(corrupted),
    }


def corrupt_labels(labels: Labels) -> Labels:
    """Replaces every label with another class, uniformly at random."""
    rng, classes = np.random.default_rng(1), set(labels.values())
    return {path: str(rng.choice(sorted(classes - {label}))) for path, label in labels.items()}
