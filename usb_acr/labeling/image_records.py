"""images.json: a run's prediction for each labeled image, from a head that never saw its label."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from usb_acr.io.atomic import write_atomic
from usb_acr.labeling.dataset import CustomDatasetInfo
from usb_acr.methods.label_propagation.cross_validation import CrossValidationMetrics
from usb_acr.migration import migrate_image_records
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.training.run_directory import read_json
from usb_acr.training.state import RunState

FILE_NAME = "images.json"
MAX_EXAMPLES = 6  # files of each class, for the report

ImageRecords = dict[str, Any]


def read_image_records(run_directory: Path) -> ImageRecords:
    """Empty if the run has none."""
    return migrate_image_records(read_json(run_directory / FILE_NAME) or {})


def write_image_records(run_directory: Path, records: ImageRecords) -> None:
    write_atomic(run_directory / FILE_NAME, json.dumps(records).encode())


def build_image_records(state: RunState, data: CustomDatasetInfo, final: ClassificationMetrics) -> ImageRecords:
    """`final` are the metrics of results.json."""
    predictions: list[dict[str, Any]] = []
    if isinstance(folds := state.method.get_internal_metrics(), CrossValidationMetrics):
        logits, labels, rows = (folds.out_of_fold[key] for key in ("logits", "labels", "rows"))
        files = [data.labeled_files[i] for i in rows] if len(data.labeled_files) == len(data.labels) else []
        columns = files, data.train_digests[rows.numpy()], folds.is_evaluated & (not data.has_eval_set)
        predictions += _describe_predictions(state, logits, labels, *columns)
    if data.has_eval_set:
        columns = data.eval_files, data.eval_digests, np.ones(len(data.eval_labels), bool)
        predictions += _describe_predictions(state, final.logits, final.labels, *columns)
    digests = [*data.labeled_ids.tolist(), *data.eval_digests.tolist()]
    names = [data.classes[label] for label in (*data.labels, *data.eval_labels)]
    files_by_class: list[list[str]] = [[] for _ in data.classes]
    for path, label in zip(data.labeled_files, data.labels, strict=False):
        files_by_class[label].append(path)
    return {
        "settings": {key: x for key, x in state.settings.get_immutable_values().items() if key != "num_classes"},
        "labels": len(names),
        "checksum": zlib.crc32(ascii(sorted(zip(digests, names, strict=True))).encode()),
        "views": data.views and asdict(data.views),
        "examples": [paths[:MAX_EXAMPLES] for paths in files_by_class],
        "predictions": predictions,
    }


def list_errors(records: ImageRecords) -> list[dict[str, Any]]:
    """The incorrect predictions for files, starting with the least probable label."""
    errors = [x for x in records.get("predictions", []) if x["path"] and x["prediction"] != x["label"]]
    return sorted(errors, key=lambda record: record["label_confidence"])


def _describe_predictions(
    state: RunState, logits: Tensor, labels: Tensor, files: list[str], digests: np.ndarray, mask: np.ndarray
) -> Iterator[dict[str, Any]]:
    classes, probabilities = state.data.classes, (logits / (state.progress.temperature or 1)).softmax(1)
    for i, (label, prediction) in enumerate(zip(labels.tolist(), logits.argmax(1).tolist(), strict=True)):
        yield {
            "path": files[i] if len(files) == len(digests) else None,
            "digest": int(digests[i]),
            "label": classes[label],
            "prediction": classes[prediction],
            "confidence": probabilities[i, prediction].item(),
            "label_confidence": probabilities[i, label].item(),
            "is_evaluated": bool(mask[i]),
        }
