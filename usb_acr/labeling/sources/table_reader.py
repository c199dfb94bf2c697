"""Parsing a CSV table of labels, as spreadsheets and public datasets save it."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from usb_acr.errors import UserError
from usb_acr.io.spreadsheet import unescape_cell

MAX_TITLE_ROWS = 100  # above the header
DELIMITERS = ",;\t|"
# The normalized names of each column, in order of precedence.
PATH_COLUMNS = "path", "filepath", "imagepath", "filename", "file", "image", "img", "imagename", "imageid", "id"
LABEL_COLUMNS = "label", "labels", "class", "classname", "category"
SPLIT_COLUMNS = "split", "subset"
SPLIT_ALIASES = {
    **dict.fromkeys(["", "train", "training", "labeled", "labelled"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["unlabeled", "unlabelled"], "unlabeled"),
}
NO_CLASS = "(no class)"  # the annotation that excludes an image from the dataset
# The reasons for which a review lists an image, and those that labels.csv stores for a new label.
LABEL_NEXT, CHECK_LABEL, UNKNOWN = "label next", "check label", "unknown"
ADDED, AT_RANDOM = "added", "at random"
# The reason's column: in a table that only supplements other labels, and in a user's table of all labels.
ANNOTATION_TABLE_COLUMN, FULL_TABLE_COLUMN = "acr_answer", "acr_review"


class Row(NamedTuple):
    location: str  # the file and line, for messages
    image: str
    label: str  # empty for an unlabeled image
    split_cell: str
    reason: str  # one of those above, or several joined by ` + `
    position: int  # the index in `Cells.rows`

    @property
    def is_selected(self) -> bool:
        """Whether the image was not sampled at random, so that evaluating on it would bias a metric."""
        return bool({*self.reason.split(" + ")} - {"", CHECK_LABEL, AT_RANDOM})

    @property
    def split(self) -> str:
        if (split := SPLIT_ALIASES.get(self.split_cell.lower())) is None:
            raise UserError(f"{self.location}: the split {self.split_cell!r} is not train, val, test or unlabeled.")
        return split


class Cells(NamedTuple):
    rows: list[list[str]]  # from the top of the file
    header_index: int
    columns: list[int | None]  # the indices of the image, the label, the split and the reason
    delimiter: str


def is_no_class(label: str) -> bool:
    return label.strip().lower() == NO_CLASS


def is_label_table(path: Path) -> bool:
    """Whether it has a label column, and holds neither predictions nor only annotations."""
    header = _read_header(path)[1]
    return _has_label_column(header) and not _is_prediction_header(header) and not is_annotation_table(path)


def is_annotation_table(path: Path) -> bool:
    """Whether it only supplements the labels that the directory has without it."""
    header = _read_header(path)[1]
    is_full, is_generated = (name in header for name in _normalize_names([FULL_TABLE_COLUMN, ANNOTATION_TABLE_COLUMN]))
    if is_full or not _has_label_column(header):
        return False
    return is_generated or ("reason" in header and any(row.reason for row in read_rows(path)))


def reject_predictions(path: Path, is_strict: bool) -> None:
    """If `is_strict`, any label with a confidence is a prediction, unless the table is a review."""
    if _is_prediction_header(_read_header(path)[1], is_strict):
        raise UserError(
            f"{path} holds a model's predictions, which must not become labels unchecked. Use `usb-acr "
            "review`, or keep only the rows that you have checked, and only the columns path and label."
        )


def read_rows(path: Path, needs_labels: bool = True) -> Iterator[Row]:
    """Every row below the header that is not blank."""
    rows, header_index, columns, delimiter = read_cells(path, needs_labels)
    header, line = _normalize_names(rows[header_index]), sum(map(_count_lines, rows[: header_index + 1]))
    for position, row in enumerate(rows[header_index + 1 :], header_index + 1):
        location = f"{path}, line {(line := line + _count_lines(row))}"
        image, label, split, reason = ("" if i is None or i >= len(row) else row[i].strip() for i in columns)
        if "".join(row[len(header) :]).strip() or "\n" in image + label:
            hint = f"Put a value that holds {delimiter!r} between double quotes, and close every quote."
            raise UserError(f"{location}: the row does not fit the header. {hint}")
        if label and not image:
            raise UserError(f"{location}: the label {label} has no path. Add one, or delete the row.")
        if image and _normalize_names(row) != header:
            yield Row(location, unescape_cell(image).replace("\\", "/"), label, split, reason.lower(), position)


def read_cells(path: Path, needs_labels: bool = True) -> Cells:
    reader, header, top_rows = _read_header(path)
    if not header or (needs_labels and not _has_label_column(header)):
        raise UserError(f"{path} has no header with both columns, path and label. Add the line `path,label`.")
    if _is_prediction_header(header):
        if needs_labels:
            reject_predictions(path, is_strict=False)
        header = ["guess" if name in LABEL_COLUMNS else name for name in header]
    try:
        body = list(reader)
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None
    return Cells(top_rows + body, len(top_rows) - 1, _find_columns(header, body, path), reader.dialect.delimiter)


def _read_header(path: Path) -> tuple[Any, list[str], list[list[str]]]:
    """A reader positioned below the header, the normalized header (empty if none), and the rows so far."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for required in (PATH_COLUMNS, LABEL_COLUMNS), (PATH_COLUMNS,):
        for delimiter in DELIMITERS:  # the correct one is that which yields a header
            reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
            with suppress(csv.Error):
                for row in islice(reader, MAX_TITLE_ROWS):
                    rows.append(row)
                    if all({*_normalize_names(row)} & {*names} for names in required):
                        return reader, _normalize_names(row), rows
    return None, [], []


def _find_columns(header: list[str], rows: list[list[str]], path: Path) -> list[int | None]:
    def get_values(index: int) -> set[str]:
        return {row[index].strip().lower() for row in rows if len(row) > index} - {""}

    reason_columns = _normalize_names([FULL_TABLE_COLUMN, ANNOTATION_TABLE_COLUMN])
    candidates = PATH_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS, reason_columns
    image, label, split, reason = ([name for name in names if name in header] for names in candidates)
    if len(label) > 1 and label[0] != "label":
        raise UserError(f"{path} has the columns {' and '.join(label)}. Name the one that you mean label.")
    for i, name in enumerate(header):  # a split column with any other name is detected by its values
        splits = set(map(SPLIT_ALIASES.get, get_values(i)))
        split += [name] * (name not in label and None not in splits and len(splits) > 1)
    # The column `reason` is a review's only if it holds a review's values, and no others.
    if "reason" in header and (reasons := get_values(header.index("reason")) - {"reason"}):
        reason += ["reason"] * (reasons <= {LABEL_NEXT, CHECK_LABEL, UNKNOWN})
    if repeated := [names[0] for names in (image, label, split, reason) if names and header.count(names[0]) > 1]:
        raise UserError(f"{path} has more than one column named {repeated[0]}. Keep one.")
    return [header.index(names[0]) if names else None for names in (image, label, split, reason)]


def _has_label_column(header: list[str]) -> bool:
    return any(name in header for name in LABEL_COLUMNS)


def _is_prediction_header(header: list[str], is_strict: bool = False) -> bool:
    has_runner_up = "runnerup" in header or "runnerupconfidence" in header
    has_label_confidence = "confidence" in header and "guess" not in header
    return has_runner_up or (has_label_confidence and (is_strict or "unknown" in header))


def _count_lines(row: list[str]) -> int:
    return 1 + "".join(row).count("\n")


def _normalize_names(row: list[str]) -> list[str]:
    return ["".join(filter(str.isalnum, cell.lower())) for cell in row]
