"""The figures of the paper's supplement, each as inline SVG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from usb_acr.report.records import RunGrid, RunGroup
from usb_acr.training.metrics import argsort_descending

MAX_TICK_LABELS = 20  # classes or conditions on an axis. With more, they go by number
SHOTS = "many", "medium", "few"
STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, so a name in any script shows, and can be searched
    "svg.hashsalt": "usb_acr",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
COLORS = [f"C{i}" for i in range(10)] + ["black", "navy", "gold", "teal", "maroon", "lime", "indigo"]
CURVE_NAMES = {"eval/top-1-acc": "Accuracy", "eval/balanced_acc": "Balanced accuracy", "train/tau": "τ"}

Plots = Iterator[tuple[str, Axes]]  # each with its caption


class Chart(NamedTuple):
    caption: str
    svg: Markup


def render_charts(plots: Plots) -> list[Chart]:
    """Renders what one of the functions below plots."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        return [Chart(caption, _render_svg(axes)) for caption, axes in plots]


def plot_curves(grid: RunGrid, groups: Mapping[str, RunGroup], with_tau: bool = True) -> Plots:
    accuracy_key = "eval/balanced_acc" if grid.is_imbalanced else "eval/top-1-acc"
    for key in (accuracy_key, "train/tau") if with_tau else (accuracy_key,):
        if curves := {method: curve for method, group in groups.items() if (curve := group.get_curve(key))}:
            axes = _create_axes("step", percent="acc" in key)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            for method, curve in curves.items():
                marker = "." if len(curve) < 15 else ""
                axes.plot(list(curve), list(curve.values()), marker=marker, **_get_style(grid, method))
            yield f"{CURVE_NAMES[key]} over time", axes


def plot_shots(grid: RunGrid, groups: Mapping[str, RunGroup]) -> Plots:
    if evaluated := {method: group for method, group in groups.items() if group.get_values("accuracy")}:
        axes = _create_axes("the 30% of classes with most labels, the next 40%, and the last 30%")
        width = 0.8 / len(evaluated)
        for i, (method, group) in enumerate(evaluated.items()):
            positions = np.arange(len(SHOTS)) - 0.4 + (i + 0.5) * width
            axes.bar(positions, [group.get_mean(key) for key in SHOTS], width, **_get_style(grid, method))
        names = [key if group.get_values(key) else f"{key}: none" for key in SHOTS]
        axes.set_xticks(range(len(SHOTS)), names)
        axes.set_xlim(-0.5, 2.5)
        yield "Many, medium and few-shot accuracy", axes


def plot_sweep(grid: RunGrid) -> Plots:
    if len(grid.conditions) > 1:
        key = "balanced_accuracy" if grid.is_imbalanced else "accuracy"
        axes, columns = _create_axes(", ".join(grid.axes)), [grid.get_groups(name) for name in grid.conditions]
        for method in grid.methods:
            groups = [column.get(method, RunGroup([])) for column in columns]
            means = [group.get_mean(key) for group in groups]
            errors = np.nan_to_num([group.get_deviation(key) for group in groups])
            axes.errorbar(range(1, len(groups) + 1), means, errors, marker="o", **_get_style(grid, method))
        _label_ticks(axes, grid.conditions)
        yield f"Last {key.replace('_', ' ')} against {', '.join(grid.axes)}", axes


def plot_classes(results: Mapping[str, Any]) -> Plots:
    order = argsort_descending(results["labeled_counts"]).tolist()
    names, positions = [results["classes"][label] for label in order], np.arange(1, len(order) + 1)
    size = 5 if len(order) <= MAX_TICK_LABELS else 2.5

    def get_ranked(key: str) -> np.ndarray:
        return np.array(results[key], dtype=float)[order]  # None becomes NaN, which is not drawn

    def create_class_axes() -> Axes:
        axes = _create_axes("class, from most labels to fewest")
        _label_ticks(axes, names)
        return axes

    if results.get("unlabeled_prior"):
        axes, labeled = create_class_axes(), get_ranked("labeled_counts") / sum(results["labeled_counts"])
        uniform = np.full(len(order), 1 / len(order))
        anchors = {"consistent": labeled, "uniform": uniform, "reversed": labeled[::-1]}
        for (name, anchor), dashes in zip(anchors.items(), ("--", ":", "-."), strict=True):
            axes.plot(positions, anchor, dashes, color="grey", linewidth=1, label=f"{name} anchor")
        if counts := results.get("unlabeled_counts"):
            axes.bar(positions, get_ranked("unlabeled_counts") / sum(counts), color="lightsteelblue", label="truth")
        for key, label in ("unlabeled_prior", "predicted"), ("acr_estimate", "ACR's estimate"):
            if key in results:
                axes.plot(positions, get_ranked(key), "o", markersize=size, label=label)
        axes.set_ylim(bottom=0)
        yield "The unlabeled distribution", axes

    if "pseudo_label_recall" in results:
        axes = create_class_axes()
        for name, marker in ("precision", "o"), ("recall", "s"):
            axes.plot(positions, get_ranked(f"pseudo_label_{name}"), marker, markersize=size, label=name)
        axes.set_ylim(-0.03, 1.03)
        yield "The last pseudo-label of each unlabeled image", axes

    if results.get("confusion"):
        yield "Confusion: where each class's images go", _plot_confusion(results["confusion"], order, names)


def _plot_confusion(entries: list[list[int]], order: list[int], names: list[str]) -> Axes:
    truth, predicted, images = np.array(entries).T
    matrix = np.zeros((len(order), len(order)), np.float32)
    matrix[truth, predicted] = images
    fractions = (matrix / matrix.sum(1, keepdims=True).clip(min=1))[np.ix_(order, order)]
    axes, edge = _create_axes("predicted", percent=False, height=4.2), len(order) + 0.5
    image = axes.imshow(fractions, "Blues", vmin=0, vmax=1, extent=(0.5, edge, edge, 0.5), interpolation="none")
    axes.figure.colorbar(image, format=PercentFormatter(1))
    axes.set_ylabel("true")
    _label_ticks(axes, names)
    if len(names) <= MAX_TICK_LABELS:
        axes.set_yticks(axes.get_xticks(), map(_truncate, names))
    if len(names) <= 10:
        for (row, column), fraction in filter(lambda entry: entry[1], np.ndenumerate(fractions)):
            color, text = "white" if fraction > 0.5 else "black", f"{100 * fraction:.0f}"
            axes.text(column + 1, row + 1, text, ha="center", va="center", color=color, size=8)
    return axes


def _create_axes(label: str, percent: bool = True, height: float = 3.2) -> Axes:
    axes = Figure((5.2, height)).add_subplot(xlabel=label)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _get_style(grid: RunGrid, method: str) -> dict[str, Any]:
    return {"label": method, "color": COLORS[grid.methods.index(method) % len(COLORS)]}


def _label_ticks(axes: Axes, names: Sequence[str]) -> None:
    axes.set_xlim(0.5, len(names) + 0.5)
    if len(names) <= MAX_TICK_LABELS:
        is_tight = len(names) * max(map(len, names)) > 40
        rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
        axes.set_xticks(range(1, len(names) + 1), map(_truncate, names), **rotation)


def _truncate(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _render_svg(axes: Axes) -> Markup:
    """matplotlib escapes the text."""
    if isinstance(axes.yaxis.get_major_formatter(), PercentFormatter):
        axes.set_ylim(top=min(axes.get_ylim()[1], 1 + 0.02 * (1 - axes.get_ylim()[0])))
    if labels := axes.get_legend_handles_labels()[1]:
        columns = 2 if max(map(len, labels)) > 10 else 4
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", bbox_inches="tight", metadata=metadata)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
