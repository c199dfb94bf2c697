"""One self-contained HTML page for one run or many."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from usb_acr.console import print_notice
from usb_acr.io.atomic import write_atomic
from usb_acr.report.records import RunGrid, RunRecord
from usb_acr.report.summary import MAX_ROWS
from usb_acr.report.table import ComparisonTable
from usb_acr.settings.registry import DATASETS
from usb_acr.training.callbacks import Callback
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.state import RunState

MARKER = '<meta name="generator" content="usb_acr">'


def load_template(package: str | None, name: str) -> Template:
    loader = PackageLoader(str(package), "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda fraction: "–" if fraction is None else f"{fraction:.1%}"
    environment.filters["file_name"] = lambda path: Path(path).name
    return environment.get_template(name)


def write_page(records: Sequence[RunRecord], path: Path) -> None:
    """A dataset may have its own page for one finished run."""
    entry = DATASETS.entries.get(records[0].settings.data.dataset)
    render = entry.render_report if entry and len(records) == 1 and records[0].results else None
    write_atomic(path, (render(records[0]) if render else _render_grid(RunGrid(records))).encode(errors="replace"))


def render_accuracy_chart(record: RunRecord) -> list[Any]:
    """One `Chart`, or none if the run has too few evaluations."""
    if len(record.get_curve("eval/top-1-acc")) <= 2:
        return []
    from usb_acr.report import figures  # matplotlib is slow to import

    grid = RunGrid([record])
    return figures.render_charts(figures.plot_curves(grid, grid.get_groups(grid.conditions[0]), with_tau=False))


def _render_grid(grid: RunGrid) -> str:
    from usb_acr.report import figures

    context = {"grid": grid, "table": ComparisonTable(grid), "figures": figures, "max_open_rows": MAX_ROWS}
    return load_template(__package__, "page.html").render(context)


class ReportWriter(Callback):
    """Writes a finished run's page into its directory."""

    def after_run(self, state: RunState, results: dict[str, Any] | None) -> None:
        directory = RunDirectory(state.settings.run.directory)
        try:
            if results:
                write_page([RunRecord.from_directory(directory.path)], directory.report_file)
        except Exception as error:  # the run is complete without its page, whatever failed
            print_notice(f"{directory.report_file} was not written: {error!r}. `usb-acr report` can retry.")
