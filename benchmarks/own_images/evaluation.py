"""Training on a task through the public API, and the metrics of the resulting model."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import normalize

import usb_acr
from benchmarks.own_images.baselines import BASELINES
from benchmarks.own_images.datasets import Labels, Task

Metrics = dict[str, float]  # in percent
Options = dict[str, Any]  # arguments of `usb_acr.train`

OOD_COUNT = 100  # out-of-distribution test images from each other dataset


def measure_accuracy(task: Task, directory: Path, options: Options, other_datasets: list[list[str]]) -> Metrics:
    """Evaluates the config and the baselines, then the config with 20% outliers in its unlabeled set."""
    ood_paths = [path for paths in other_datasets for path in paths[:OOD_COUNT]]
    run = train_run(task.write_symlinks(directory / "data"), options)
    metrics = evaluate_run(task, run, ood_paths) | evaluate_baselines(task, usb_acr.load(run))
    outliers = other_datasets[0][OOD_COUNT:][: len(task.unlabeled) // 4]
    run = train_run(task.write_symlinks(directory / "outliers" / "data", outliers), options)
    outlier_metrics = evaluate_run(task, run, ood_paths)
    names = "balanced accuracy", "prior error, total variation", "OOD true positive rate"
    return metrics | {f"with outliers: {name}": outlier_metrics[name] for name in names}


def measure_accuracy_only(task: Task, directory: Path, options: Options, other_datasets: list[list[str]]) -> Metrics:
    """For a slow config: one run, no baselines, and fewer out-of-distribution images."""
    run = train_run(task.write_symlinks(directory / "data"), options)
    return evaluate_run(task, run, [path for paths in other_datasets for path in paths[:20]])


@contextmanager
def suppress_output() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def train_run(data_dir: Path, options: Options) -> usb_acr.Run:
    """The run directory is a sibling of `data_dir`."""
    with suppress_output():
        return usb_acr.train(**options | {"data_dir": data_dir, "save_dir": data_dir.parent})


def evaluate_run(task: Task, run: usb_acr.Run, ood_paths: list[str]) -> Metrics:
    """Compares what results.json reports with the task's test set and its true unlabeled prior."""
    model, results = usb_acr.load(run), run.results
    predictions, labels = model.predict(list(task.test)), np.array(list(task.test.values()))
    accuracy, (low, high) = compute_balanced_accuracy(predictions, task.test), results["balanced_accuracy_interval"]
    is_unknown = np.array([prediction.unknown for prediction in predictions])
    prior = [np.mean(np.array(list(task.unlabeled.values())) == name) for name in model.classes]
    tail_classes = np.array(model.classes)[np.argsort(results["labeled_counts"])[: max(1, len(prior) // 4)]]
    return {
        "balanced accuracy": accuracy,
        "reported minus true accuracy": 100 * results["balanced_accuracy"] - accuracy,
        "interval coverage": 100 * (low <= accuracy / 100 <= high),
        "interval width": 100 * (high - low),
        "calibration error": compute_calibration_error(predictions, labels),
        "prior error, total variation": 50 * np.abs(np.subtract(results["unlabeled_prior"], prior)).sum(),
        "OOD true positive rate": 100 * np.mean([prediction.unknown for prediction in model.predict(ood_paths)]),
        "OOD false positive rate": 100 * is_unknown.mean(),
        "OOD false positive rate, tail classes": 100 * is_unknown[np.isin(labels, tail_classes)].mean(),
    }


def evaluate_baselines(task: Task, model: usb_acr.Model) -> Metrics:
    labeled, unlabeled, test = (extract_class_tokens(model, list(x)) for x in (task.labeled, task.unlabeled, task.test))
    labels, test_labels = np.array(list(task.labeled.values())), list(task.test.values())
    return {
        name: 100 * balanced_accuracy_score(test_labels, fit(labeled, labels, unlabeled).predict(test))
        for name, fit in BASELINES.items()
    }


def extract_class_tokens(model: usb_acr.Model, paths: list[str]) -> np.ndarray:
    """The class token is the first segment of the probe's backbone features."""
    chunks = [model.extractor(decoded.images) for decoded, _ in model.iter_outputs(paths, skip_unreadable=False)]
    token_width, _ = model.probe.segments[0]
    return normalize(torch.cat(chunks)[:, :token_width].float()).numpy()


def compute_balanced_accuracy(predictions: list[usb_acr.Prediction], labels: Labels) -> float:
    return 100 * balanced_accuracy_score(list(labels.values()), [prediction.label for prediction in predictions])


def compute_calibration_error(predictions: list[usb_acr.Prediction], labels: np.ndarray) -> float:
    """The expected calibration error, over ten confidence bins of equal width."""
    confidences = np.array([prediction.confidence for prediction in predictions])
    gaps = confidences - (np.array([prediction.label for prediction in predictions]) == labels)
    return 100 * np.abs(np.bincount((10 * confidences).astype(int).clip(max=9), gaps)).sum() / len(gaps)
