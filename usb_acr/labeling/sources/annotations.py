"""The annotations in labels.csv, which override any other label of an image in the data directory."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.io.class_names import group_by_class
from usb_acr.io.listing import ImageLister
from usb_acr.labeling.sources.collection import ImageCollection, get_labels_by_path
from usb_acr.labeling.sources.table_reader import CHECK_LABEL, Row, is_annotation_table, is_no_class, read_rows
from usb_acr.labeling.sources.tables import PathResolver


def index_by_file(rows: Iterable[Row], find_file: Callable[[Row], str]) -> dict[str, Row]:
    indexed: dict[str, Row] = {}
    for row in rows:
        if (other := indexed.setdefault(find_file(row), row)).label != row.label:
            raise UserError(f"{row.location}: {row.image} is both {other.label!r} and {row.label!r}. Keep one.")
    return indexed


def apply_annotations(collection: ImageCollection, table: Path) -> ImageCollection:
    """An image of the validation or the test set stays in it."""
    root, is_supplement = table.parent, is_annotation_table(table)
    rows = [x for x in read_rows(table) if x.label and (is_supplement or x.reason or is_no_class(x.label))]
    if not rows:
        return collection
    resolver = PathResolver(root, ImageLister().list_images(root))
    annotations = index_by_file(rows, lambda row: resolver.find_file(row, root, row.split))
    for path in [path for path in annotations if not Path(path).is_file()]:
        if not is_no_class((row := annotations.pop(path)).label):
            print_notice(f"{row.location}: {row.image} is missing, so that row is ignored. Delete or fix it.")

    labeled, val = get_labels_by_path(collection.labeled), get_labels_by_path(collection.val)
    excluded, test_files = list(collection.excluded), set(collection.excluded)
    for path, row in annotations.items():
        labels = val if path in val else labeled
        if is_no_class(row.label):
            labels.pop(path, None)
            excluded.append(path)
        elif path not in test_files:
            labels[path] = row.label
    labeled_groups, val_groups = ([(x[path], [path]) for path in sorted(x)] for x in (labeled, val))
    labeled_groups += [(name, []) for name, images in collection.labeled.items() if not images]
    try:
        return replace(
            collection,
            labeled=dict(sorted(group_by_class(labeled_groups).items())),
            unlabeled=[path for path in collection.unlabeled if path not in annotations],
            val=group_by_class(val_groups) or None,
            excluded=excluded,
            selected=frozenset(path for path, row in annotations.items() if row.is_selected),
            checked=frozenset(path for path, row in annotations.items() if CHECK_LABEL in row.reason),
        )
    except UserError as error:
        raise UserError(f"{table}: {error}") from None
