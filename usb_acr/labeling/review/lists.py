"""The three lists of a review, from a trained run and the current state of its data directory."""

import os
import random
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from usb_acr.errors import UserError
from usb_acr.inference.predictor import Predictor
from usb_acr.labeling.duplicates import compute_digests
from usb_acr.labeling.image_records import list_errors, read_image_records
from usb_acr.labeling.review.selection import MAX_CLUSTERS, cluster_features, select_informative
from usb_acr.labeling.sources.collection import get_labels_by_path
from usb_acr.labeling.sources.layouts import read_directory
from usb_acr.labeling.sources.table_reader import CHECK_LABEL, LABEL_NEXT, UNKNOWN

MAX_SUGGESTIONS = 1000
MAX_SAMPLE_SIZE = 10_000  # of the unlabeled images, and of the labeled ones
MAX_SUSPECT_FRACTION, MAX_SUSPECT_COUNT = 0.14, 300  # of the labels
MAX_CLUSTERED, MAX_UNKNOWN_ROWS = 2000, 8 * MAX_CLUSTERS


class Suggestion(NamedTuple):
    """A row of a review. `path` is relative to the data directory, and `label` is for a user to fill in."""

    path: str
    label: str
    guess: str  # the predicted class
    confidence: float
    reason: str
    current_label: str = ""  # of an image whose label is suspect
    group: int | str = ""  # the cluster of an unknown image, from 1


class _Outputs(NamedTuple):
    paths: list[str]
    digests: np.ndarray
    features: Tensor
    probabilities: Tensor
    is_unknown: Tensor


class Review:
    """It lists no image that has been annotated since the run was trained."""

    def __init__(self, predictor: Predictor, data_dir: str | os.PathLike[str] | None = None) -> None:
        if predictor.settings.data.dataset != "folder" and data_dir is None:
            raise UserError(
                "A review needs a data directory, and this run's images came from elsewhere. Put them in "
                "labeled/CLASS/ and unlabeled/, and give that directory as data_dir."
            )
        settings = predictor.settings.replace(data_dir=data_dir) if data_dir else predictor.settings
        self.predictor, self.root = predictor, Path(settings.data.data_dir)
        self.collection = read_directory(self.root)
        self.labels = get_labels_by_path(self.collection.labeled, self.collection.val)
        self.records = read_image_records(predictor.path.parent)

    def suggest_images(self, count: int) -> list[Suggestion]:
        if not 0 <= count <= MAX_SUGGESTIONS:
            raise UserError(f"count is {count}. Request up to {MAX_SUGGESTIONS:,} images in each round.")
        unlabeled, inliers = self._unlabeled, (~self._unlabeled.is_unknown).nonzero()[:, 0]
        if not len(inliers) or not count:
            return []
        inputs = self._labeled.features, unlabeled.features[inliers], unlabeled.probabilities[inliers]
        return [self._build_row(i, LABEL_NEXT) for i in inliers[select_informative(*inputs, count)].tolist()]

    def list_suspect_labels(self) -> list[Suggestion]:
        """The labels that are least probable under a head that did not train on them."""
        rows, annotated = [], self.collection.checked | self.collection.selected
        for error in list_errors(self.records):
            path = os.path.normpath(self.root / os.path.relpath(error["path"], self.predictor.settings.data.data_dir))
            if self.labels.get(path) == error["label"] and path not in annotated and _is_csv_safe(path):
                prediction = error["prediction"], error["confidence"]
                rows.append(Suggestion(self._format_path(path), "", *prediction, CHECK_LABEL, error["label"]))
        limit = int(MAX_SUSPECT_FRACTION * len(self.records.get("predictions", [])))
        return rows[: min(MAX_SUSPECT_COUNT, max(1, limit))]

    def list_unknown_images(self) -> list[Suggestion]:
        outliers = self._unlabeled.is_unknown.nonzero()[:MAX_CLUSTERED, 0]
        clusters = cluster_features(self._unlabeled.features[outliers])
        limit = MAX_UNKNOWN_ROWS // len(clusters) if len(outliers) > MAX_UNKNOWN_ROWS else None
        return [
            self._build_row(i, UNKNOWN)._replace(group=number)
            for number, cluster in enumerate(clusters, 1)
            for i in outliers[cluster[:limit]].tolist()
        ]

    @cached_property
    def _labeled(self) -> _Outputs:
        return self._compute_outputs(list(self.labels))

    @cached_property
    def _unlabeled(self) -> _Outputs:
        """Without duplicates: of each other, or of labeled, validation or excluded images."""
        outputs = self._compute_outputs(list(filter(_is_csv_safe, map(str, self.collection.unlabeled))))
        excluded = compute_digests(self.collection.excluded, self.predictor.spec, self.predictor.decoder)
        rows = np.sort(np.unique(outputs.digests, return_index=True)[1])
        rows = rows[~np.isin(outputs.digests[rows], [*self._labeled.digests, *excluded])]
        tensors = (tensor[torch.from_numpy(rows)] for tensor in outputs[2:])
        return _Outputs([outputs.paths[i] for i in rows], outputs.digests[rows], *tensors)

    def _compute_outputs(self, paths: list[str]) -> _Outputs:
        if len(paths) > MAX_SAMPLE_SIZE:  # each round has another seed
            paths = sorted(random.Random(len(self.labels)).sample(paths, MAX_SAMPLE_SIZE))
        if not paths:
            return _Outputs([], np.empty(0, np.int64), torch.empty(0), torch.empty(0), torch.empty(0).bool())
        chunks = list(self.predictor.iter_outputs(paths, skip_unreadable=True))
        out = {name: torch.cat([outputs[name] for _, outputs in chunks]) for name in chunks[0][1]}
        readable = [paths[i] for decoded, _ in chunks for i in decoded.indices]
        digests, logits = np.concatenate([decoded.digests for decoded, _ in chunks]), out["logits"]
        return _Outputs(readable, digests, out.get("feat", logits), logits.softmax(1), out["unknown"])

    def _build_row(self, index: int, reason: str) -> Suggestion:
        confidence, prediction = self._unlabeled.probabilities[index].max(0)
        path = self._format_path(self._unlabeled.paths[index])
        return Suggestion(path, "", self.predictor.classes[prediction], confidence.item(), reason)

    def _format_path(self, path: str) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()


def _is_csv_safe(path: str) -> bool:
    """Whether `path` survives a round trip through a table."""
    has_literal_backslash = os.sep == "/" and "\\" in path
    return not has_literal_backslash and not any(c in "\r\n" or "\ud800" <= c <= "\udfff" for c in path)
