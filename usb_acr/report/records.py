"""Runs as their directories describe them, and their grouping by method and condition."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Self, get_args

from usb_acr.errors import UserError
from usb_acr.settings.registry import get_method_keys, parse_settings
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import Profile
from usb_acr.training.run_directory import RunDirectory

# The first candidates for axes, as other settings are derived from them.
_LEADING_KEYS = "dataset", "net", "num_train_iter", "ulb_profile", "num_labels", "lb_imb_ratio", "ulb_imb_ratio"
_PROFILE_RANKS = {name: rank for rank, name in enumerate(get_args(Profile))}


@dataclass(frozen=True, eq=False)
class RunRecord:
    settings: Settings
    results: dict[str, Any]  # empty until the run has finished
    metrics: list[dict[str, Any]]
    name: str = ""  # as much of its path as distinguishes it from the others
    directory: Path | None = None

    @classmethod
    def from_directory(cls, path: Path, name: str = "") -> Self:
        settings = parse_settings((run := RunDirectory(path)).read_config())
        return cls(settings, run.read_results() or {}, run.read_metrics(), name or settings.run.save_name, path)

    @property
    def method(self) -> str:
        return self.settings.method.label

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """The settings that may distinguish it from another run of the same method and seed."""
        values, method, results = self.settings.to_dict(), self.settings.method, self.results
        keys = {*self.settings.get_immutable_values(), "data_dir", "precision"} - {"seed", *get_method_keys()}
        base = method.algorithm if method.imb_algorithm else "fixmatch"  # alone, it is the method
        conditions = {"algorithm": base} | {key: values[key] for key in values if key in keys}
        if self.settings.data.is_custom and results:  # no setting describes its data
            held_out = results["scored_counts"] if results["scored_by"] != "cross-validation" else []
            conditions["labels"] = sum(results["labeled_counts"] + held_out)
        return conditions

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`results`, and the balanced accuracy of the best evaluation by that metric."""
        best = max(self.get_curve("eval/balanced_acc").values(), default=None)
        return self.results and {"best_balanced_accuracy": best, **self.results}

    def get_curve(self, key: str) -> dict[int, float]:
        return {line["step"]: line[key] for line in self.metrics if key in line}


def find_records(paths: Iterable[Path]) -> list[RunRecord]:
    """Every run in or below these directories, once."""
    found: list[Path] = []
    for path in paths:
        candidates = [config.parent for config in sorted(path.expanduser().rglob("config.yaml"))]
        if not (runs := [each.resolve() for each in candidates if RunDirectory(each).has_run()]):
            raise UserError(f"There is no run in {path}. Give run directories, or a directory that holds some.")
        found += runs
    root = os.path.commonpath([path.parent for path in found])
    return [RunRecord.from_directory(path, path.relative_to(root).as_posix()) for path in dict.fromkeys(found)]


@dataclass(frozen=True)
class RunGroup:
    """The runs of one method under one condition. They differ in the seed."""

    records: list[RunRecord]

    def get_values(self, key: str) -> list[float]:
        return [record.summary[key] for record in self.records if record.summary.get(key) is not None]

    def get_mean(self, key: str) -> float:
        return mean(self.get_values(key) or [math.nan])

    def get_deviation(self, key: str) -> float:
        return stdev(values) if len(values := self.get_values(key)) > 1 else math.nan

    def get_curve(self, key: str) -> dict[int, float]:
        """The mean, at the steps that every run has reached."""
        curves = [curve for record in self.records if (curve := record.get_curve(key))]
        steps = set.intersection(*map(set, curves)) if curves else set()
        return {step: mean(curve[step] for curve in curves) for step in sorted(steps)}


class RunGrid:
    """`axes` are the settings that are needed to distinguish the conditions."""

    def __init__(self, records: Sequence[RunRecord]) -> None:
        self.records = sorted(records, key=lambda record: record.settings.run.seed)
        # Plain accuracy would then reward a model that ignores the small classes.
        self.is_imbalanced = any(len(set(x.results.get("scored_counts", ())) - {0}) > 1 for x in records)
        self.axes: list[str] = []
        for key in dict.fromkeys([*_LEADING_KEYS, *(key for x in records for key in x.conditions if key != "run")]):
            # A plugin's option is not an axis just because the other methods lack it.
            varies = len({str(run.conditions[key]) for run in records if key in run.conditions}) > 1
            if varies and self._count_conditions([*self.axes, key]) > self._count_conditions(self.axes):
                self.axes.append(key)
        # Runs that nothing else distinguishes go by their names, so that each is shown.
        identities = [(self.format_condition(run), run.method, run.settings.run.seed) for run in records]
        counts = Counter(identities)
        for run, identity in zip(records, identities, strict=True):
            run.conditions["run"] = run.name if counts[identity] > 1 else ""
        self.axes += ["run"] * (len(counts) < len(records))
        self.methods = list(dict.fromkeys(record.method for record in records))
        self.conditions = list(dict.fromkeys(map(self.format_condition, sorted(records, key=self._get_sort_key))))

    def format_condition(self, record: RunRecord) -> str:
        values = (record.conditions.get(key) for key in self.axes or ["dataset"])
        return ", ".join(f"{x:g}" if isinstance(x, float) else str(x) for x in values if x != "")

    def get_groups(self, condition: str) -> dict[str, RunGroup]:
        """By method."""
        runs = [record for record in self.records if self.format_condition(record) == condition]
        by_method = {name: [run for run in runs if run.method == name] for name in self.methods}
        return {name: RunGroup(records) for name, records in by_method.items() if records}

    def _get_sort_key(self, record: RunRecord) -> list[tuple[float, str]]:
        """Numbers by value, profiles from consistent on, and other text alphabetically."""
        values = (record.conditions.get(key) for key in self.axes)
        return [(x, "") if isinstance(x, int | float) else (_PROFILE_RANKS.get(str(x), -1), str(x)) for x in values]

    def _count_conditions(self, keys: list[str]) -> int:
        return len({tuple(str(record.conditions.get(key)) for key in keys) for record in self.records})
