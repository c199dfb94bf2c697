"""Training a planned comparison, and writing its tables and its page."""

from pathlib import Path

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.experiments.executor import LocalExecutor
from usb_acr.io.atomic import check_output_path, write_atomic
from usb_acr.report import page
from usb_acr.report.records import RunGrid, RunRecord
from usb_acr.report.table import ComparisonTable
from usb_acr.settings.schema import Settings
from usb_acr.training.hardware import Hardware
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.signals import StopCondition

FAILED_STATUS, UNFINISHED_STATUS = 1, 3
PAGE_NAME = "report.html"
TABLE_FORMATS = {"table.csv": "to_csv", "table.md": "to_markdown", "table.tex": "to_latex"}


def run_comparison(root: Path, runs: list[Settings], jobs: int) -> int:
    """Returns the exit status. The smallest `max_minutes` of the runs limits them all together."""
    stop = StopCondition(min(filter(None, (settings.run.max_minutes for settings in runs)), default=None))
    _check_directory(root)
    executor = LocalExecutor(runs, jobs)
    unfinished = executor.run(stop)
    records = [_read_record(settings, settings.run.directory in unfinished | executor.failed) for settings in runs]
    print((table := ComparisonTable(RunGrid(records))).to_text(), flush=True)
    page.write_page(records, root / PAGE_NAME)
    for name, converter in TABLE_FORMATS.items():
        write_atomic(root / name, getattr(table, converter)().encode())
    print(f"Saved {', '.join(TABLE_FORMATS)} and {PAGE_NAME} in {root}")
    if unfinished:
        print_notice(f"max_minutes has elapsed. Unfinished runs: {len(unfinished)}. Run the same command to resume.")
    return FAILED_STATUS if executor.failed else UNFINISHED_STATUS if unfinished else 0


def _check_directory(root: Path) -> None:
    """Only an earlier comparison's files may be replaced. Its page identifies them."""
    if RunDirectory(root).has_run():
        raise UserError(f"{root} is a run directory. Choose another save_name.")
    if (root / PAGE_NAME).exists():
        check_output_path(root / PAGE_NAME, page.MARKER, "save_name")
    elif existing := [root / name for name in TABLE_FORMATS if (root / name).exists()]:
        raise UserError(f"{existing[0]} exists, without its {PAGE_NAME}. Move it, or choose another save_name.")


def _read_record(settings: Settings, is_incomplete: bool) -> RunRecord:
    """Whatever the directory of a failed or unfinished run holds is not its result."""
    if not is_incomplete:
        return RunRecord.from_directory(settings.run.directory)
    precision = Hardware.from_settings(settings.hardware).precision
    return RunRecord(settings.replace(precision=precision), {}, [], settings.run.save_name)
