"""CSV files that spreadsheets open correctly, written without overwriting a user's edits."""

import codecs
import csv
import filecmp
import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from usb_acr.console import print_notice
from usb_acr.io.atomic import open_atomic, translate_write_errors


def escape_cell(cell: str) -> str:
    """Prevents a spreadsheet from evaluating the cell as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else cell


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_cell(cell[1:]) == cell else cell


def write_csv(header: Iterable[str], rows: Iterable[Iterable[object]], path: Path) -> int:
    """Returns the row count. `path` is untouched until all rows have been produced."""
    row_count, is_ascii = 0, True
    with TemporaryDirectory() as temporary:
        body, complete = Path(temporary, "body"), Path(temporary, "complete")
        with body.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            (writer := csv.writer(file)).writerow(header)
            for row in rows:
                writer.writerow(cells := [_format_cell(value) for value in row])
                row_count, is_ascii = row_count + 1, is_ascii and "".join(cells).isascii()
        # Excel reads UTF-8 only after a byte-order mark, which some other programs mishandle.
        with body.open("rb") as source, complete.open("wb") as target:
            target.write(b"" if is_ascii else codecs.BOM_UTF8)
            shutil.copyfileobj(source, target)
        if path.is_file() and path.stat().st_size and not filecmp.cmp(path, complete, shallow=False):
            _back_up_file(path)
        with complete.open("rb") as source, open_atomic(path) as output:
            shutil.copyfileobj(source, output)
    return row_count


def _back_up_file(path: Path) -> None:
    """An earlier model's rows cannot be told from a user's edits, so both are kept."""
    names = (path.with_name(f"{path.stem}.earlier{number}{path.suffix}") for number in itertools.count(1))
    with translate_write_errors(backup := next(name for name in names if not os.path.lexists(name))):
        shutil.copy2(path, backup)
    print_notice(f"{path} held other rows, which are kept in {backup}.")


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6f}" if isinstance(value, float) else escape_cell(str(value))
