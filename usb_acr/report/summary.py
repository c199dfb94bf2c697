"""What a run prints in a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from usb_acr.console import create_progress_bar, format_duration, format_percent
from usb_acr.training.callbacks import Callback
from usb_acr.training.distributed import get_world_size
from usb_acr.training.method import LogDict
from usb_acr.training.state import RunState

MAX_ROWS = 20
PROGRESS_BAR_KEYS = {"train/total_loss": "loss", "train/tau": "tau", "eval/top-1-acc": "accuracy"}


class ConsoleLogger(Callback):
    """Prints the class counts, a progress bar and a summary."""

    def before_run(self, state: RunState) -> None:
        settings, data, hardware = state.settings, state.data, state.hardware
        loader = "custom loaders" if data.custom_transforms else f"{settings.views.feed} loader"
        options = {str(hardware): True, f"{get_world_size()} processes": get_world_size() > 1}
        options["frozen backbone" if settings.net.freeze_backbone else loader] = True
        options |= {"compiled": hardware.uses_compile, "CUDA graph": hardware.uses_cuda_graph}
        details = [text for text, applies in options.items() if applies]
        print(f"{settings.method.label} on {settings.data.dataset} with {settings.net.name}: {', '.join(details)}")
        unlabeled: Sequence[object] = data.unlabeled_counts or ["?"] * len(data.classes)
        columns: Any = {"class": data.classes, "labeled": data.labeled_counts, "unlabeled": unlabeled}
        print(format_table(columns, ["all", len(data.labels), data.unlabeled_total]), flush=True)
        if state.progress.step:
            print(f"Resuming {settings.run.directory} at step {state.progress.step}.", flush=True)
        self.postfix: dict[str, str] = {}
        self.bar: tqdm | None = None

    def before_step(self, state: RunState) -> None:
        if self.bar is None:  # only now, as a data loader's preparation has its own bar
            self.bar = create_progress_bar(total=state.settings.optim.steps, initial=state.progress.step, unit="step")

    def after_step(self, state: RunState, values: LogDict, is_logged: bool) -> None:
        assert self.bar is not None
        if is_logged:
            self.postfix |= {name: f"{values[key]:.3f}" for key, name in PROGRESS_BAR_KEYS.items() if key in values}
            self.bar.set_postfix(self.postfix, refresh=False)
        self.bar.update()

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        self.close()
        stopped = f"Saved at step {state.progress.step}. Run the same command to resume."
        print(format_summary(results, state.settings.run.directory) if results else stopped, flush=True)

    def on_already_finished(self, state: RunState, results: dict[str, Any]) -> None:
        print_finished(results, state.settings.run.directory)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def print_finished(results: dict[str, Any], directory: Path) -> None:
    print(f"This run is already finished; nothing was changed.\n{format_summary(results, directory)}", flush=True)


def format_summary(results: dict[str, Any], directory: Path) -> str:
    """`results` is the content of results.json."""
    is_best_shown = results["accuracy"] is not None and results["best_accuracy"] > results["accuracy"]
    best = f"; best evaluation {format_percent(results['best_accuracy'])}" if is_best_shown else ""
    tau = f"; final tau {results['tau']:.2f}" if "tau" in results else ""
    length = f"{results['steps']} steps in {format_duration(results['seconds'])}"
    return f"{format_metrics(results)}\n{length}{best}{tau}\nSaved in {directory}"


def format_metrics(results: dict[str, Any]) -> str:
    columns = {"class": results["classes"], "accuracy": list(map(format_percent, results["per_class_accuracy"]))}
    columns["images evaluated"] = results["scored_counts"]
    if results.get("unlabeled_prior"):
        columns["unlabeled prior (estimated)"] = list(map(format_percent, results["unlabeled_prior"]))
    lines = [format_headline(results), format_table(columns)]
    if results["accuracy"] is not None:
        shots = " / ".join(format_percent(results[group]) for group in ("many", "medium", "few"))
        lines.append(f"Accuracy {format_percent(results['accuracy'])} (many / medium / few-shot {shots})")
    if unknown := results.get("unknown_share"):
        lines.append(f"{unknown:.1%} of the unlabeled images resemble no class, and are left out of the prior.")
    return "\n".join(lines)


def format_headline(results: dict[str, Any]) -> str:
    """The balanced accuracy, its interval, and the images that it was computed on."""
    if results["accuracy"] is None:
        return "There was no image to evaluate."
    counts, interval = results["scored_counts"], results["balanced_accuracy_interval"]
    total, present = sum(counts), sum(count > 0 for count in counts)
    bounds = " (95% interval {:.1%} to {:.1%})".format(*interval) if interval else ""
    is_held_out = results["scored_by"] != "cross-validation"
    basis = f"on {total} held-out images" if is_held_out else f"by cross-validation on {total} labeled images"
    classes = f"all {present}" if present == len(counts) else f"{present} of the {len(counts)}"
    return f"Balanced accuracy {results['balanced_accuracy']:.1%}{bounds}, {basis} in {classes} classes."


def format_table(columns: Mapping[str, Sequence[object]], totals: Sequence[object] = ()) -> str:
    """A long table shows only its first and last rows."""
    rows: list[Any] = list(zip(*columns.values(), strict=True))
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS // 2 : -MAX_ROWS // 2] = [[f"({len(rows) - MAX_ROWS} more)"]]
    alignment = ["left"] + ["right"] * (len(columns) - 1)
    return tabulate([*rows, totals] if totals else rows, list(columns), colalign=alignment, disable_numparse=True)
