"""The table that compares methods, and its formats."""

import csv
import io
import math
import re
from collections.abc import Collection

from tabulate import tabulate

from usb_acr.console import format_duration
from usb_acr.io.spreadsheet import escape_cell
from usb_acr.report.records import RunGrid, RunGroup
from usb_acr.settings.registry import METHODS
from usb_acr.settings.sections import LOGIT_ADJUSTMENT_SUFFIX

# The title of each accuracy column, and its key in `RunRecord.summary`.
PLAIN_COLUMNS = {"last %": "accuracy", "best %": "best_accuracy"}
BALANCED_COLUMNS = {"balanced last %": "balanced_accuracy", "balanced best %": "best_balanced_accuracy"}
BALANCED_COLUMNS |= {"plain last %": "accuracy"}


class ComparisonTable:
    """A row for each method under each condition."""

    def __init__(self, grid: RunGrid) -> None:
        self.grid, self.condition_title = grid, ", ".join(grid.axes or ["dataset"])
        self.groups = [(name, *pair) for name in grid.conditions for pair in grid.get_groups(name).items()]
        columns = BALANCED_COLUMNS if grid.is_imbalanced else PLAIN_COLUMNS
        self.header = [self.condition_title, "method", *columns, "seeds", "images a step", "time"]
        self.rows = [[name, method, *_format_group(group, columns.values())] for name, method, group in self.groups]

    def list_notes(self) -> list[str]:
        entries = {x: METHODS.entries.get(x.removesuffix(LOGIT_ADJUSTMENT_SUFFIX)) for x in self.grid.methods}
        by_name = {name: entry.note if entry else "it comes from a plugin" for name, entry in entries.items()}
        for record in self.grid.records:
            if record.settings.net.uses_label_propagation:
                by_name[record.method] = "with acr_estimator graph, label propagation and not the paper's algorithm"
        by_note = {note: [name for name in by_name if by_name[name] == note] for note in by_name.values()}
        notes = [
            "Accuracy of the EMA model, as mean ± standard deviation over seeds. "
            "Best is the best evaluation. Time is one run's, on average.",
            "Under one condition, methods share the split, net, steps, schedule and evaluation.",
            *(f"Particular to {', '.join(names)}: {note}." for note, names in by_note.items()),
        ]
        if self.grid.is_imbalanced:
            notes.append("The evaluation set is imbalanced. Balanced accuracy is the mean of the classes' recalls.")
        runs = [record.settings for record in self.grid.records]
        if any(x.compile or (x.device == "cuda" and x.cuda_graph is not False) for x in (y.hardware for y in runs)):
            notes.append("A step that is compiled or captured may be faster, and USB's methods cannot be.")
        if pretrained := sorted({settings.net.name for settings in runs if settings.net.use_pretrain}):
            notes.append(f"Pretrained, and so not comparable with the paper: {', '.join(pretrained)}.")
        return notes

    def to_text(self) -> str:
        return "\n".join([self._tabulate(self.rows, "simple"), *self.list_notes()])

    def to_markdown(self) -> str:
        rows = [[re.sub(r"([\\|<>*`\[\]&]|\b_|_\b)", r"\\\1", cell) for cell in row] for row in self.rows]
        return "\n".join([self._tabulate(rows, "pipe"), "", *(f"- {note}" for note in self.list_notes()), ""])

    def to_latex(self) -> str:
        table = self._tabulate(self.rows, "latex").replace("±", r"$\pm$").replace("|", "$|$")
        return "\n".join([table, *(f"% {note}" for note in self.list_notes()), ""])

    def to_csv(self) -> str:
        """Plain numbers, with accuracy in percent."""
        writer, axes = csv.writer(text := io.StringIO()), self.grid.axes or ["dataset"]
        statistics = [f"{which}_{what}" for which in ("last", "best") for what in ("mean", "std")]
        further = [f"balanced_{name}" for name in statistics]
        writer.writerow([*axes, "method", *statistics, "finished", "runs", "images_per_step", "seconds", *further])
        for _, method, group in self.groups:
            values = (group.records[0].conditions.get(key) for key in axes)
            condition = [escape_cell(value) if isinstance(value, str) else value for value in values]
            keys = "accuracy", "best_accuracy", "balanced_accuracy", "best_balanced_accuracy"
            accuracies = [text for key in keys for text in _format_statistics(group, key)]
            counts = [len(group.get_values("steps")), len(group.records)]
            costs = [f"{group.get_mean(key):.0f}" if counts[0] else "" for key in ("images_per_step", "seconds")]
            writer.writerow([*condition, escape_cell(method), *accuracies[:4], *counts, *costs, *accuracies[4:]])
        return text.getvalue()

    def _tabulate(self, rows: list[list[str]], table_format: str) -> str:
        alignment = ["left"] * 2 + ["right"] * (len(self.header) - 2)
        return tabulate(rows, self.header, table_format, colalign=alignment, disable_numparse=True)


def _format_group(group: RunGroup, keys: Collection[str]) -> list[str]:
    finished, total = len(group.get_values("steps")), len(group.records)
    if not finished:
        return ["unfinished", *[""] * (len(keys) - 1), f"0 of {total}", "", ""]
    accuracies = (" ± ".join(filter(None, _format_statistics(group, key))) for key in keys)
    seeds = str(total) if finished == total else f"{finished} of {total}"
    costs = f"{group.get_mean('images_per_step'):.0f}", format_duration(group.get_mean("seconds"))
    return [*(text or "not evaluated" for text in accuracies), seeds, *costs]


def _format_statistics(group: RunGroup, key: str) -> list[str]:
    """The mean and the sample deviation in percent, each empty if there are too few runs for it."""
    return ["" if math.isnan(x) else f"{100 * x:.2f}" for x in (group.get_mean(key), group.get_deviation(key))]
