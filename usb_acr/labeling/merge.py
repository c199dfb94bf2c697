"""Merging a file of annotations into a data directory's labels.csv. No image is modified."""

import codecs
import csv
import hashlib
import io
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from filelock import FileLock

from usb_acr.errors import UserError
from usb_acr.io.atomic import write_atomic
from usb_acr.io.class_names import find_class_index, group_by_class, parse_class_name
from usb_acr.io.listing import ImageLister
from usb_acr.io.spreadsheet import escape_cell
from usb_acr.labeling.messages import format_count
from usb_acr.labeling.sources import table_reader
from usb_acr.labeling.sources.annotations import index_by_file
from usb_acr.labeling.sources.collection import get_labels_by_path
from usb_acr.labeling.sources.layouts import read_directory
from usb_acr.labeling.sources.table_reader import ADDED, AT_RANDOM, CHECK_LABEL, NO_CLASS, Cells, Row, is_no_class
from usb_acr.labeling.sources.tables import PathResolver
from usb_acr.training.run_directory import RunDirectory

REPLIES = {"?", "x", "y", "n", "yes", "no", "ok", "accept", "keep", "skip", "none", "unknown", "unsure"}
MIN_TYPO_SIMILARITY = 0.65  # `cot` is a typo of `cat`


class _Change(NamedTuple):
    path: str
    old: str | None
    new: str


def merge_annotations(data_dir: Path, file: Path, new_classes: Collection[str] = (), at_random: bool = False) -> str:
    """Adds all the annotations or none, and returns a summary.

    `new_classes` are exempt from typo detection. Only images that were sampled `at_random` are evaluated.
    """
    root = Path(os.path.abspath(data_dir.expanduser()))  # noqa: PTH100 (symlinks stay, as in a run's paths)
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    table_reader.reject_predictions(file, is_strict=True)
    if (run := RunDirectory(root)).has_run():
        raise UserError(f"{data_dir} is a run. Give its data directory, {run.read_config()['data_dir']}.")
    lock_name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    with FileLock(Path(gettempdir(), f"usb_acr-{lock_name}.lock"), mode=0o666):
        collection, resolver = read_directory(root), PathResolver(root, ImageLister().list_images(root))
        labels = get_labels_by_path(collection.labeled, collection.val)
        find_image = partial(_find_image, resolver, {*resolver.images, *labels, *map(str, collection.unlabeled)})
        if not (rows := index_by_file((row for row in table_reader.read_rows(file) if row.label), find_image)):
            return f"The column label in {file} is empty, so nothing was changed."
        table = _TableEditor(root / "labels.csv", resolver)
        labels |= {path: NO_CLASS for path, row in table.rows.items() if is_no_class(row.label)}
        names = _resolve_class_names(rows.values(), list(collection.labeled), new_classes)
        changes = [_Change(path, labels.get(path), names[row.label]) for path, row in rows.items()]
        for path, old, new in changes:
            if old is None and path in collection.excluded:
                raise UserError(f"{rows[path].location}: {path} is a test image. Delete that row.")
            if old != new or rows[path].reason == CHECK_LABEL:
                reason = AT_RANDOM if at_random and not rows[path].reason else ADDED
                table.set_label(path, new, reason if old in (None, NO_CLASS) else CHECK_LABEL)
        table.save()
    return "\n".join(_summarize_changes(changes, root, collection.labeled))


def _find_image(resolver: PathResolver, images: set[str], row: Row) -> str:
    path = resolver.find_file(row, root := resolver.root, "train")
    if not Path(path).is_file():  # the paths that `predict` writes are relative to its working directory
        path = os.path.abspath(row.image)  # noqa: PTH100
    if not Path(path).is_file() or path not in images:
        raise UserError(f"{row.location}: {root} has no image {row.image}. Paths start from that directory.")
    return path


def _resolve_class_names(rows: Collection[Row], classes: list[str], new_classes: Collection[str]) -> dict[str, str]:
    """The class of each label, in the data directory's spelling. The most frequent labels come first."""
    locations, names, errors = {row.label: row.location for row in reversed(list(rows))}, {}, []
    for label, _ in Counter(row.label for row in rows).most_common():
        try:
            names[label] = _find_or_add_class(label, classes, new_classes)
        except UserError as error:
            errors.append(f"{locations[label]}: {error}")
    if errors:
        raise UserError("\n".join([*errors, "Nothing was changed."]))
    return names


def _find_or_add_class(label: str, classes: list[str], new_classes: Collection[str]) -> str:
    name = NO_CLASS if is_no_class(label) else parse_class_name(label)
    if (index := find_class_index(name, known := [*classes, NO_CLASS])) is not None:
        return known[index]
    group_by_class((each, []) for each in (*classes, name))  # rejects `Cat` beside `cat`
    if name not in map(parse_class_name, new_classes) and (hint := _get_typo_hint(name, known)):
        raise UserError(f"there is no class {name!r}. {hint} If it is new, add --new {shlex.quote(name)}.")
    classes.append(name)
    return name


def _get_typo_hint(name: str, classes: list[str]) -> str | None:
    """None unless `name` looks like a reply, or like a misspelling or a prefix of a class."""
    name, known = name.lower(), {each.lower(): each for each in classes}
    if name in REPLIES:
        return f"Write the class's name, or {NO_CLASS}, or leave the cell empty."
    matches = get_close_matches(name, known, 1, MIN_TYPO_SIMILARITY) or [x for x in known if x.startswith(name)]
    return f"Did you mean {known[matches[0]]!r}?" if matches else None


def _summarize_changes(changes: list[_Change], root: Path, classes: Collection[str]) -> Iterator[str]:
    added = Counter(change.new for change in changes if change.old is None)
    excluded_count = added.pop(NO_CLASS, 0)
    counts = ", ".join(f"{count} {name}" for name, count in added.most_common())
    yield f"Added {format_count(added.total(), 'label')} to {root / 'labels.csv'}{counts and f': {counts}'}."
    if new_classes := sorted({change.new for change in changes} - {*classes, NO_CLASS}):
        yield f"New classes: {', '.join(new_classes)}."
    if excluded_count:
        yield f"Removed {format_count(excluded_count, 'image')} of no class from the unlabeled set."
    corrections = [change for change in changes if change.old not in (None, change.new)]
    yield f"Changed {format_count(len(corrections), 'label')}{':' if corrections else '.'}"
    yield from (f"  {os.path.relpath(path, root)}: from {old} to {new}" for path, old, new in corrections)
    if unchanged_count := sum(change.old == change.new for change in changes):
        yield f"{format_count(unchanged_count, 'image')} had that label already."
    if unchanged_count < len(changes):
        yield "To train on them, give your last run to `usb-acr retrain`."


class _TableEditor:
    """Edits labels.csv. A user's table keeps its delimiter, title rows, other columns and row order."""

    def __init__(self, path: Path, resolver: PathResolver) -> None:
        self.path, self.is_modified = path, False
        self.rows: dict[str, Row] = {}  # by file
        self._positions: dict[str, list[int]] = defaultdict(list)  # by file, which may be listed twice
        self._cells = Cells([["path", "label", table_reader.ANNOTATION_TABLE_COLUMN]], 0, [0, 1, None, 2], ",")
        self._has_bom = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
        if path.exists():
            self._cells = table_reader.read_cells(path)
            for row in table_reader.read_rows(path):
                self.rows[file := resolver.find_file(row, path.parent, row.split)] = row
                self._positions[file].append(row.position)

    def set_label(self, file: str, label: str, reason: str) -> None:
        """`reason` is added to those that the row has."""
        old, (rows, header_index, columns, _) = self.rows.get(file), self._cells
        reason = " + ".join(dict.fromkeys(filter(None, [*(old.reason.split(" + ") if old else []), reason])))
        if old and (old.label, old.reason) == (label, reason):
            return
        if columns[3] is None:
            columns[3] = len(rows[header_index])
            rows[header_index].append(table_reader.FULL_TABLE_COLUMN)
        values = [None, label, "train" if old and old.split == "unlabeled" else None, reason]
        if not old:
            values[0] = Path(os.path.relpath(file, self.path.parent)).as_posix()
            self._positions[file] = [len(rows)]
            rows.append([])
        for cells in (rows[position] for position in self._positions[file]):
            cells += [""] * (len(rows[header_index]) - len(cells))
            for column, value in zip(columns, values, strict=True):
                if column is not None and value is not None:
                    cells[column] = escape_cell(value)
        self.is_modified = True

    def save(self) -> None:
        if self.is_modified:
            csv.writer(text := io.StringIO(), delimiter=self._cells.delimiter).writerows(self._cells.rows)
            needs_bom = self._has_bom or not text.getvalue().isascii()  # or Excel would not read UTF-8
            write_atomic(self.path, text.getvalue().encode("utf-8-sig" if needs_bom else "utf-8"))
