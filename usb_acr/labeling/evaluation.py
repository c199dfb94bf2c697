"""Evaluating a trained run on images: its evaluation set, wherever that has moved, or a caller's."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.inference.predictor import Predictor
from usb_acr.io.image_reader import describe_source, stream_images
from usb_acr.io.listing import ImageLister
from usb_acr.labeling.duplicates import mask_unique
from usb_acr.labeling.image_records import read_image_records
from usb_acr.labeling.sources.collection import ImageCollection, LabeledSources, flatten_classes
from usb_acr.labeling.sources.in_memory import list_labeled_images
from usb_acr.labeling.sources.layouts import has_class_directories, read_directory
from usb_acr.labeling.sources.table_reader import SPLIT_ALIASES
from usb_acr.labeling.sources.tables import read_tables
from usb_acr.training.metrics import ClassificationMetrics


def evaluate_images(predictor: Predictor, data: Any, skip_unreadable: bool, data_dir: Any) -> ClassificationMetrics:
    """Takes the arguments of `Model.evaluate`."""
    finder, cross_validation = _EvalSetFinder(predictor), predictor.get_cross_validation()
    has_eval_set = len(finder.digests) > 0 or not predictor.settings.data.is_custom
    if cross_validation and not has_eval_set and (data is None or finder.is_data_dir_without_val(data)):
        print_notice("The run trained on every label, so these are its cross-validation metrics.")
        return cross_validation
    sources, all_labels = finder.find_stored(data_dir) if data is None else finder.find_provided(data)
    chunks = [(x.indices, x.digests, out["logits"]) for x, out in predictor.iter_outputs(sources, skip_unreadable)]
    indices, digests, logits = map(np.concatenate, zip(*chunks, strict=True))
    labels, is_kept = np.array(all_labels)[indices], np.ones(len(indices), bool)
    if data is not None:
        is_kept = mask_unique(digests, labels, [describe_source(sources[i], i) for i in indices], predictor.classes)
    elif len(finder.digests) and (changed_count := (digests != finder.digests[indices]).sum()):
        print_notice(f"{changed_count} of these files have changed since the run evaluated them.")
    if leaked_count := np.isin(digests[is_kept], predictor.metadata["digests"].get("trained", [])).sum():
        hint = "so the metrics are optimistic. Evaluate on images that it has not seen."
        print_notice(f"The run trained on {leaked_count} of these {is_kept.sum()} images, {hint}")
    return ClassificationMetrics(torch.from_numpy(logits[is_kept]), torch.from_numpy(labels[is_kept]))


class _EvalSetFinder:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.data_dir = predictor, Path(predictor.settings.data.data_dir)
        self.files: dict[str, int] = predictor.metadata["eval_files"]  # with their labels
        self.digests = np.asarray(predictor.metadata["digests"].get("scored", []))

    def is_data_dir_without_val(self, data: Any) -> bool:
        """Whether `data` is the run's data directory, perhaps moved, and has no validation directory."""
        if not isinstance(data, str | os.PathLike):
            return False
        root, examples = Path(data).expanduser(), read_image_records(self.predictor.path.parent).get("examples", [])
        moved = [root / os.path.relpath(paths[0], self.data_dir) for paths in examples if paths]
        is_same = root.resolve() == self.data_dir.resolve() or (bool(moved) and all(map(Path.is_file, moved)))
        return is_same and not _list_val_directories(root)

    def find_stored(self, data_dir: Any) -> LabeledSources:
        """Without `data_dir`, it also searches beside the run and in the working directory."""
        if not self.files:
            raise UserError("This run has no evaluation files. Give a directory of classes with --data.")
        if data_dir:
            # Images that were provided in Python had no data_dir, so any of their ancestors may have moved.
            old_roots = self.data_dir, *Path(next(iter(self.files))).parents
            options = [self._rebase_files(Path(data_dir).expanduser(), root) for root in old_roots]
            return self._attach_labels(next((x for x in options if all(map(os.path.exists, x))), options[0]))
        if any(map(os.path.exists, self.files)):
            return self._attach_labels(list(self.files))
        nearby = (path / self.data_dir.name for path in (*self.predictor.path.absolute().parents, Path.cwd()))
        if root := next(filter(self._contains_eval_set, nearby), None):
            return self._attach_labels(self._rebase_files(root, self.data_dir))
        raise UserError(f"The run's images, such as {min(self.files)}, are missing. Give --data_dir.")

    def find_provided(self, data: Any) -> LabeledSources:
        """Of a table, its test rows or else its val rows. Of a data directory, the stored set or else val/."""
        classes = self.predictor.classes
        if isinstance(data, str | os.PathLike):
            if (data := Path(data).expanduser().absolute()).is_file():
                table = read_tables(data.parent, {data: "train"}, ImageLister(), ImageCollection())
                return flatten_classes(table.test or table.val or table.labeled, classes)
            val = next((path for path in _list_val_directories(data) if path.name not in classes), None)
            if not (val and has_class_directories(val)) and self._contains_eval_set(data):
                print_notice(f"{data} is the run's data directory, so its held-out images are evaluated.")
                return self._attach_labels(self._rebase_files(data, self.data_dir))
            if val and (data / "labels.csv").exists():  # which may correct their labels
                return flatten_classes(read_directory(data).val or list_labeled_images(val), classes)
            data = val or data
        return flatten_classes(list_labeled_images(data), classes)

    def _attach_labels(self, paths: list[str]) -> LabeledSources:
        return [*paths], list(self.files.values())

    def _rebase_files(self, new: Path, old: Path) -> list[str]:
        return [str(new / x.relative_to(old) if x.is_relative_to(old) else x) for x in map(Path, self.files)]

    def _contains_eval_set(self, root: Path) -> bool:
        paths = self._rebase_files(root, self.data_dir)
        if not paths or not all(path.startswith(str(root)) and Path(path).is_file() for path in paths):
            return False
        digests = [chunk.digests for chunk in stream_images(paths, self.predictor.spec, skip_unreadable=False)]
        return not len(self.digests) or np.array_equal(np.concatenate(digests), self.digests)


def _list_val_directories(root: Path) -> list[Path]:
    return sorted(path for path in root.glob("*/") if SPLIT_ALIASES.get(path.name.lower()) == "val")
