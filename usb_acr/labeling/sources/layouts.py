"""From a data directory, in any supported layout, to an `ImageCollection`."""

import os
import re
from dataclasses import replace
from pathlib import Path

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.io.class_names import group_by_class
from usb_acr.io.listing import ImageLister
from usb_acr.labeling.sources.annotations import apply_annotations
from usb_acr.labeling.sources.collection import ImageCollection, ImagesByClass
from usb_acr.labeling.sources.table_reader import SPLIT_ALIASES, is_label_table
from usb_acr.labeling.sources.tables import find_tables, read_tables

# Matches names such as `training_set`, `seg_test` and `valid`.
SPLIT_PATTERN = re.compile(r"(?i)(^|[_ -])(train|training|val|valid|validation|test|testing)([_ -]|set$|\d*$)")


def read_directory(root: Path) -> ImageCollection:
    if not root.is_dir():
        raise UserError(f"data_dir is {root}, which is not a directory. Check the path.")
    collection, table = _read_layout(root), root / "labels.csv"
    return apply_annotations(collection, table) if table.exists() else collection


def has_class_directories(directory: Path) -> bool:
    """Whether its images are in subdirectories, and not directly in it."""
    return not ImageLister().list_entries(directory)[1]


def _read_layout(root: Path) -> ImageCollection:
    lister = ImageLister()
    directories, root_images = lister.list_entries(root)
    lister.skipped_files.pop(str(root / "labels.csv"), None)
    tables = find_tables(root, directories)
    splits = _find_splits(directories, has_table=bool(tables))
    others = [directory for directory in directories if directory not in splits.values()]
    for other in others:
        if re.match(r"un.?lab", other.name.lower()) and "unlabeled" not in splits:
            raise UserError(f"The images in {other} would be unused. Rename it to unlabeled, or move it away.")
    has_val = "val" in splits and (not tables or has_class_directories(splits["val"]))
    val = lister.list_classes(splits["val"]) if has_val else {}
    unlabeled = lister.list_images(splits["unlabeled"]) if "unlabeled" in splits else []
    test = ImageLister().list_images(splits["test"]) if "test" in splits and not tables else []
    collection = ImageCollection({}, unlabeled, val, excluded=test)
    if tables:
        collection = read_tables(root, tables, lister, collection)
        _report_unlisted_images(collection, next(iter(tables)), unlabeled)
    elif "train" in splits:
        collection = replace(collection, labeled=lister.list_classes(splits["train"]))
        _report_unused_images(root, others, root_images)
    else:
        collection = replace(collection, labeled=_list_root_classes(root, others, root_images, lister))
    lister.report_skipped_files()
    collection = replace(collection, labeled=dict(sorted(collection.labeled.items())))
    return collection if any((collection.val or {}).values()) else replace(collection, val=None)


def _find_splits(directories: list[Path], has_table: bool) -> dict[str, Path]:
    """The directories of train, val, test and unlabeled. A name such as `train` may also be a class's."""
    splits: dict[str, Path] = {}
    for directory in sorted(directories, key=lambda directory: directory.name not in ("labeled", "val")):
        split = SPLIT_ALIASES.get(name := directory.name.lower())
        could_be_class = name in ("train", "training", "valid") and not has_table and "train" not in splits
        if split and name != "unlabelled" and (not could_be_class or has_class_directories(directory)):
            splits.setdefault(split, directory)
    test = splits.get("test")
    if test and "train" not in splits and not has_table and not has_class_directories(test):
        raise UserError(f"{test} could be a class or a test set. Move the classes into labeled/.")
    return splits


def _list_root_classes(root: Path, directories: list[Path], images: list[str], lister: ImageLister) -> ImagesByClass:
    """Each directory is a class, unless the layout is ambiguous. `images` are those directly in `root`."""
    classes = group_by_class((x.name, files) for x in directories if (files := lister.list_images(x)))
    if table := next(filter(is_label_table, sorted(root.glob("*.csv"))), None):
        raise UserError(f"{table} holds labels. Rename it to labels.csv, or move the classes into labeled/.")
    if len(splits := list(filter(SPLIT_PATTERN.search, classes))) > 1:
        raise UserError(
            f"{' and '.join(splits)} in {root} look like splits. Name them train/, val/ and test/, each with "
            "a directory for each class. If they are classes, move them into labeled/."
        )
    hint = "Put the labeled images in labeled/CLASS/, and the others in unlabeled/."
    if images:
        raise UserError(f"{images[0]} has no class. {hint}")
    if len(classes) < 2:
        raise UserError(f"{root} holds neither class directories nor labels.csv. {hint}")
    return classes


def _report_unused_images(root: Path, directories: list[Path], root_images: list[str]) -> None:
    images = {path: ImageLister().list_images(path) for path in directories if os.access(path, os.R_OK)}
    for path, files in (images | {root: root_images}).items():
        if files:
            print_notice(f"{len(files)} images in {path} are not used. To use them, put them in unlabeled/.")


def _report_unlisted_images(collection: ImageCollection, table: Path, intended: list[str]) -> None:
    """`intended` are the images in unlabeled/."""
    unlisted = set(map(str, collection.unlabeled)).difference(intended)
    if count := sum(Path(path).parent.name in collection.labeled for path in unlisted):
        print_notice(
            f"{count} images are in directories that are named after classes, but count as unlabeled, as "
            f"{table} gives them no label. To use both, move the class directories into labeled/."
        )
