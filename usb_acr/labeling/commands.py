"""The `review` and `label` commands. Each imports only what it needs."""

import shlex
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from usb_acr.errors import UserError
from usb_acr.io.atomic import check_output_path
from usb_acr.io.spreadsheet import write_csv


def write_review(load_model: Callable[[], Any], path: Path, count: int, data_dir: str | None) -> None:
    if (suffix := path.suffix.lower()) not in (".html", ".csv"):
        raise UserError(f"--out must end in .html or .csv, and {path} does not.")
    from usb_acr.labeling.review import page
    from usb_acr.labeling.review.lists import Review, Suggestion

    check_output_path(path, page.MARKER if suffix == ".html" else ",".join(Suggestion._fields))
    review = Review(load_model(), data_dir)
    lists = review.suggest_images(count), review.list_suspect_labels(), review.list_unknown_images()
    rows = [row for rows in lists for row in rows]
    if suffix == ".html":
        page.write_page(review, rows, path)
    else:
        write_csv(Suggestion._fields, rows, path)
    print("Wrote {}: {} to label next, {} to check, and {} unknown.".format(path, *map(len, lists)))
    if not review.predictor.settings.net.uses_label_propagation:
        print("This run cannot detect unknown images, as it did not use the estimator graph.")
    if (checked := len(review.records.get("predictions", []))) < len(review.labels) / 2:
        print(f"Only {checked} of the {len(review.labels)} labels could be checked; acr_folder checks all.")
    file_name = page.get_download_name(review) if suffix == ".html" else str(path)
    print(f"After annotating, run: {shlex.join(['usb-acr', 'label', str(review.root), file_name])}")


def add_labels(data_dir: Path, annotations_file: Path, new_classes: Collection[str], at_random: bool) -> None:
    from usb_acr.labeling.merge import merge_annotations

    print(merge_annotations(data_dir, annotations_file, new_classes, at_random))
