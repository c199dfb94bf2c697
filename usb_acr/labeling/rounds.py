"""Rounds: runs with the same settings on a growing set of labels."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from usb_acr.errors import RunMismatchError, UserError
from usb_acr.labeling import image_records
from usb_acr.labeling.dataset import CustomDatasetInfo
from usb_acr.labeling.image_records import ImageRecords
from usb_acr.labeling.messages import format_change, format_count
from usb_acr.launch import launch_run
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.callbacks import Callback
from usb_acr.training.checkpoint import load_checkpoint
from usb_acr.training.metrics import Z_95, ClassificationMetrics, compute_effective_size
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.state import RunState


class RoundRecorder(Callback):
    """Writes images.json, and reports the change since the previous round."""

    def extend_results(self, state: RunState, metrics: ClassificationMetrics) -> dict[str, Any]:
        if not isinstance(data := state.data, CustomDatasetInfo):  # a caller's data loaders
            return {}
        records = image_records.build_image_records(state, data, metrics)
        image_records.write_image_records(directory := state.settings.run.directory, records)
        unevaluated = set(data.labeled_ids[data.is_selected].tolist()) - _index_evaluated(records).keys()
        return {"change": _compare_with_previous(directory, records), "unscored_answers": len(unevaluated)}

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        if not results or "change" not in results:
            return
        if results["change"]:
            print(format_change(results["change"]))
        if count := results["unscored_answers"]:
            print(f"The metrics exclude {format_count(count, 'annotation')}, as suggested images are harder.")
        print(f"Open report.html in {state.settings.run.directory} to see the errors.", flush=True)

    def on_already_finished(self, state: RunState, results: dict[str, Any]) -> None:
        self.after_run(state, results)


def train_next_round(run: str | os.PathLike[str], overrides: Mapping[str, Any]) -> Path:
    """Returns the round's directory: the last round's if nothing has changed since, else a new one."""
    path = Path(run).expanduser().resolve()
    if not RunDirectory(path).has_run():
        raise UserError(f"There is no run in {run}. Give a run directory.")
    if (stored := RunDirectory(path).read_config())["dataset"] != "folder":
        raise UserError(f"{run} did not train on a data directory, so it has no next round. Use train.")
    # This machine may lack the GPU or the half precision that the run had.
    hardware_keys = [key for key in ("device", "precision") if stored[key] not in ("cpu", "fp32")]
    config = {key: x for key, x in stored.items() if key not in ("num_classes", "load_path", *hardware_keys)}

    def train_round(name: str) -> Path:
        settings = resolve_settings(config | {"save_dir": path.parent, "save_name": name}, overrides)
        launch_run(settings)
        return settings.run.directory

    base_name = re.sub(r"_round(?!1$)\d+$", "", path.name)
    matches = (re.fullmatch(rf"{re.escape(base_name)}_round(\d+)", x.name) for x in path.parent.iterdir())
    number = max((int(match[1]) for match in matches if match), default=1)
    last = RunDirectory(path.with_name(f"{base_name}_round{number}" if number > 1 else base_name))
    if not _is_outdated(last, Path(overrides.get("data_dir", stored["data_dir"]), "labels.csv")):
        with suppress(RunMismatchError):
            return train_round(last.path.name)
    return train_round(f"{base_name}_round{number + 1}")


def _is_outdated(run: RunDirectory, labels_file: Path) -> bool:
    """Whether a finished run is known not to match the data, without reading the images."""
    if not run.results_file.exists():
        return False
    if labels_file.exists() and labels_file.stat().st_mtime > run.config_file.stat().st_mtime:
        return True
    return run.latest_checkpoint.exists() and "resume_error" in load_checkpoint(run.latest_checkpoint)


def _compare_with_previous(run_directory: Path, records: ImageRecords) -> dict[str, Any] | None:
    """The previous round is the newest sibling run with the same settings and other labels."""
    files = run_directory.parent.glob(f"*/{image_records.FILE_NAME}")
    for path in sorted(files, key=lambda path: -path.stat().st_mtime):
        with suppress(UserError, OSError, KeyError, TypeError):  # a foreign file must not fail this run
            previous = image_records.read_image_records(path.parent)
            is_round = previous["settings"] == records["settings"] and previous["checksum"] != records["checksum"]
            if is_round and (change := _compute_change(previous, records)):
                return {"since": path.parent.name, "added_labels": records["labels"] - previous["labels"], **change}
    return None


def _compute_change(previous: ImageRecords, current: ImageRecords) -> dict[str, Any] | None:
    """In balanced accuracy, on the images that both rounds evaluated, and under the current labels."""
    old = {digest: record["prediction"] for digest, record in _index_evaluated(previous).items()}
    common = [record for digest, record in _index_evaluated(current).items() if digest in old]
    if 2 * len(common) <= len(old):
        return None
    gains = np.array([(x["prediction"] == x["label"]) - (old[x["digest"]] == x["label"]) for x in common])
    _, classes, support = np.unique([x["label"] for x in common], return_inverse=True, return_counts=True)
    weights = 1 / support[classes] / len(support)
    change = float(weights @ gains)
    # The variance of the changed predictions and of one more, so that the interval is never empty.
    margin = Z_95 * float(np.sqrt(weights**2 @ gains**2 + 1 / compute_effective_size(support) ** 2))
    return {
        "images": len(common),
        "became_right": int((gains > 0).sum()),
        "became_wrong": int((gains < 0).sum()),
        "balanced_accuracy": change,
        "interval": [change - margin, change + margin],
    }


def _index_evaluated(records: ImageRecords) -> dict[int, dict[str, Any]]:
    """The predictions that the metrics cover, by digest."""
    return {record["digest"]: record for record in records["predictions"] if record["is_evaluated"]}
