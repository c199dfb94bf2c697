"""From the tables in a data directory to an `ImageCollection`, and from a row to the file that it names."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePath
from typing import NamedTuple
from unicodedata import normalize

from usb_acr.errors import UserError
from usb_acr.io.class_names import find_class_index, group_by_class, parse_class_name
from usb_acr.io.listing import ImageLister
from usb_acr.labeling.sources import table_reader
from usb_acr.labeling.sources.collection import ImageCollection, get_labels_by_path
from usb_acr.labeling.sources.table_reader import SPLIT_ALIASES, Row

Tables = dict[Path, str]  # each with the default split of its rows. The first is the main table


class _Entry(NamedTuple):
    label: str
    split: str


class PathResolver:
    """Matches a row's whole path or else its last components, with or without the file extension."""

    def __init__(self, root: Path, images: list[str]) -> None:
        self.root, self.images = root, images
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for image in images:
            name = normalize("NFC", image.rpartition(os.sep)[2])
            for key in name, name.rpartition(".")[0]:
                self._paths_by_name[key].append(image)
        # If so, a missing training image must not resolve to the test image of the same name.
        namesakes = (paths for paths in self._paths_by_name.values() if len(paths) > 1)
        self._splits_share_names = any(len(set(map(self.infer_split, paths))) > 1 for paths in namesakes)

    def infer_split(self, path: str) -> str:
        """From its top-level directory, such as test/ or valid_images/."""
        directory, separator, _ = path.removeprefix(f"{self.root}{os.sep}").partition(os.sep)
        split = SPLIT_ALIASES.get(re.sub(r"[_ -]?(images|imgs|set|data|\d+)$", "", directory.lower()))
        return split if separator and split in ("val", "test") else "train"

    def find_file(self, row: Row, base: Path, split: str) -> str:
        """A missing file keeps its path, so that it is reported with the unreadable ones."""
        if os.path.isfile(exact := os.path.normpath(base / row.image)):  # noqa: PTH113 (faster, for each row)
            return exact
        suffix = os.sep + normalize("NFC", str(PurePath(row.image)))
        candidates = self._paths_by_name.get(suffix.rpartition(os.sep)[2], [])
        splits = {path: self.infer_split(path) for path in candidates if _has_suffix(path, suffix)}
        matches = [path for path in splits if splits[path] == split]
        matches = matches or [path for path in splits if not self._splits_share_names or splits[path] == "train"]
        if len(matches) > 1:
            raise UserError(f"{row.location}: {row.image} could be {matches[0]} or {matches[1]}. Give its whole path.")
        return matches[0] if matches else exact


def _has_suffix(path: str, suffix: str) -> bool:
    return (path := normalize("NFC", path)).endswith(suffix) or path.rpartition(".")[0].endswith(suffix)


def find_tables(root: Path, directories: list[Path]) -> Tables:
    """Empty if there is no table of training images."""
    names = {table: table.stem.lower() for table in sorted(root.glob("*.csv"))}
    names |= {directory / "metadata.csv": directory.name.lower() for directory in directories}
    splits = {path: SPLIT_ALIASES[x] for path, x in names.items() if x in SPLIT_ALIASES and path.is_file()}
    fallbacks = [*(table for table in splits if splits[table] == "train"), *root.glob("metadata.csv")]
    fallbacks = [] if (root / "labeled").exists() else list(filter(table_reader.is_label_table, fallbacks))
    candidates = [path for path in root.glob("labels.csv") if not table_reader.is_annotation_table(path)] + fallbacks
    others = {table: split for table, split in splits.items() if split != "train"}
    return {candidates[0]: "train", **others} if candidates else {}


def read_tables(root: Path, tables: Tables, lister: ImageLister, base: ImageCollection) -> ImageCollection:
    """`base` holds the images of unlabeled/ and val/. Any other image that no table lists is unlabeled too."""
    resolver, main_table = PathResolver(root, lister.list_images(root)), next(iter(tables))
    for table in tables:
        lister.skipped_files.pop(str(table), None)
    entries = _read_entries(tables, resolver)
    if entries and not any(map(os.path.exists, entries)):
        raise UserError(f"No file that {main_table} lists exists, such as {min(entries)}. Paths start from {root}.")

    val_labels = {path: x for path, x in get_labels_by_path(base.val).items() if path not in entries}
    unlisted = [path for path in resolver.images if path not in entries and path not in val_labels]
    splits = {path: resolver.infer_split(path) for path in unlisted}
    for path in unlisted:
        directory, *below = Path(path).relative_to(root).parts
        if directory == "labeled" and len(below) > 1:
            entries[path] = _Entry(below[0], splits.pop(path))
        elif directory == "labeled" or splits[path] == "val":
            raise UserError(f"{path} has no class. List it in {main_table.name}, or move it into a class directory.")
    unlabeled = {path for path, x in entries.items() if x.split == "unlabeled" or x == ("", "train")}
    unlabeled |= {path for path in splits if splits[path] == "train"}
    unlabeled |= {str(path) for path in base.unlabeled if path not in entries}
    splits |= {path: entry.split for path, entry in entries.items()}

    val_groups = [(name, [x for x in map(str, paths) if x in val_labels]) for name, paths in (base.val or {}).items()]
    groups = {"train": [], "val": val_groups, "test": []}
    for path, (label, split) in sorted(entries.items()):
        if label and split in groups and not table_reader.is_no_class(label):
            groups[split].append((label, [path]))
    try:
        labeled, val, test = map(group_by_class, groups.values())
    except UserError as error:
        raise UserError(f"{main_table}: {error}") from None
    return ImageCollection(labeled, sorted(unlabeled), val, test, [x for x in splits if splits[x] == "test"])


def _read_entries(tables: Tables, resolver: PathResolver) -> dict[str, _Entry]:
    """By file. An annotated row yields to another table's, and its label is applied later."""
    entries, annotated, main_table = dict[str, _Entry](), dict[str, _Entry](), next(iter(tables))
    for table, default_split in tables.items():
        can_override = table != main_table and main_table.name == "labels.csv"
        for row in table_reader.read_rows(table, needs_labels=default_split in ("train", "val")):
            split = row.split if row.split_cell else default_split
            path = resolver.find_file(row, table.parent, split)
            split = resolver.infer_split(path) if split == "train" and not row.split_cell else split
            _add_entry(annotated if row.reason else entries, path, row, split, can_override)
    return annotated | entries


def _add_entry(entries: dict[str, _Entry], path: str, row: Row, split: str, can_override: bool) -> None:
    """If `can_override`, the row moves an image from a table of all the labels into `split`."""
    try:
        label = row.label and parse_class_name(row.label)
    except UserError as error:
        raise UserError(f"{row.location}: {error}") from None
    previous = entries.setdefault(path, _Entry(label, split))
    is_same_label = find_class_index(label, [previous.label]) is not None
    if can_override and previous.split == "train" and (is_same_label or not label):
        entries[path] = previous._replace(split=split)
    elif previous.split != split or not is_same_label:
        conflict = f"{previous.label!r} ({previous.split}) and {label!r} ({split})"
        raise UserError(f"{row.location}: {path} is listed as both {conflict}. Keep one.")
