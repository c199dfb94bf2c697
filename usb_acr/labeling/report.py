"""The page of one run on a custom dataset: its metrics, then each class with examples and errors."""

from collections import Counter, defaultdict
from typing import Any

from usb_acr.io.view_spec import ViewSpec
from usb_acr.labeling.image_records import MAX_EXAMPLES, list_errors, read_image_records
from usb_acr.labeling.messages import format_change
from usb_acr.labeling.thumbnails import create_thumbnails
from usb_acr.report.page import load_template, render_accuracy_chart
from usb_acr.report.records import RunRecord
from usb_acr.report.summary import format_headline

MAX_IMAGES = 240  # examples and errors on the page, though every class shows one of each
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 128, 8000


def render_report(record: RunRecord) -> str:
    """Missing image files are omitted."""
    results, images = record.results, read_image_records(record.directory) if record.directory else {}
    names = results["classes"]
    limit = max(1, min(MAX_EXAMPLES, MAX_IMAGES // 2 // len(names)))
    errors: dict[str, list[dict[str, Any]]] = defaultdict(list)
    confusions: dict[int, Counter[str]] = defaultdict(Counter)
    for error in list_errors(images):
        if error["is_evaluated"] and len(errors[error["label"]]) < limit:
            errors[error["label"]].append(error)
    for label, prediction, count in results["confusion"]:
        if label != prediction:
            confusions[label][names[prediction]] = count
    examples = [paths[:limit] for paths in images.get("examples", [[]] * len(names))]
    paths = [path for group in examples for path in group] + [x["path"] for y in errors.values() for x in y]
    urls = create_thumbnails(paths, ViewSpec(**images["views"]), THUMBNAIL_SIDE, THUMBNAIL_BYTES) if paths else {}
    return load_template(__package__, "report.html").render(
        record=record,
        headline=format_headline(results),
        change=results.get("change") and format_change(results["change"]),
        classes=zip(names, examples, map(errors.__getitem__, names), strict=True),
        confusions=confusions,
        thumbnails=urls,
        charts=render_accuracy_chart(record),
    )
