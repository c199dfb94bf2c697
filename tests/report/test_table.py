"""The comparison table in each of its formats."""

import csv
import io
import re

from usb_acr.report.figures import plot_curves
from usb_acr.report.records import RunGrid, RunRecord
from usb_acr.report.table import ComparisonTable
from usb_acr.settings.resolve import resolve_settings


def build_table():
    """Three seeds of one net, and one run of a net whose name has special characters."""

    def build_record(accuracy, **changes):
        results = {"accuracy": accuracy, "best_accuracy": 0.9, "steps": 1, "seconds": 61, "images_per_step": 8}
        return RunRecord(resolve_settings("acr_digits").replace(**changes), results, [])

    records = [build_record(accuracy, seed=seed) for seed, accuracy in enumerate([0.5, 0.6, 0.7])]
    return ComparisonTable(RunGrid([*records, build_record(0.1, net="=a_b|c&")]))


def remove_padding(text):
    return re.sub(" +", " ", text)


def test_row_has_the_mean_and_standard_deviation_over_seeds():
    table = build_table()
    assert table.rows[1] == ["small_convnet", "acr", "60.00 ± 10.00", "90.00 ± 0.00", "3", "8", "1 min 1 s"]
    assert r"60.00 $\pm$ 10.00" in table.to_latex()


def test_each_format_escapes_special_characters():
    table = build_table()
    assert r"=a\_b$|$c\& & acr & 10.00 & 90.00" in remove_padding(table.to_latex())
    assert r"| =a_b\|c\& | acr |" in remove_padding(table.to_markdown())
    assert list(csv.reader(io.StringIO(table.to_csv())))[1][:4] == ["'=a_b|c&", "acr", "10.00", ""]


def test_balanced_accuracy_leads_on_an_imbalanced_evaluation_set():
    """The model predicts the large class for all 100 images."""
    results = {"accuracy": 0.95, "best_accuracy": 0.95, "balanced_accuracy": 0.5, "scored_counts": [95, 5]}
    results |= {"steps": 2, "seconds": 1, "images_per_step": 8}
    metrics = [{"step": 1, "eval/balanced_acc": 0.6}, {"step": 2, "eval/balanced_acc": 0.5}]
    grid = RunGrid([RunRecord(resolve_settings("acr_digits"), results, metrics)])
    table = ComparisonTable(grid)
    expected = [("balanced last %", "50.00"), ("balanced best %", "60.00"), ("plain last %", "95.00")]
    assert list(zip(table.header, table.rows[0], strict=True))[2:5] == expected
    (row,) = csv.DictReader(io.StringIO(table.to_csv()))
    assert [row[key] for key in ("last_mean", "balanced_last_mean", "balanced_best_mean")] == [
        "95.00",
        "50.00",
        "60.00",
    ]
    ((caption, axes),) = plot_curves(grid, grid.get_groups("digits"))
    assert caption == "Balanced accuracy over time" and list(axes.lines[0].get_ydata()) == [0.6, 0.5]


def test_notes_say_that_a_run_used_label_propagation():
    settings = resolve_settings("acr_digits").replace(probe=True)
    notes = " ".join(ComparisonTable(RunGrid([RunRecord(settings, {}, [])])).list_notes())
    assert "label propagation" in notes and "two strong views" not in notes
