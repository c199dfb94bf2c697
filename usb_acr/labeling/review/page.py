"""A review as one self-contained page, which opens from disk."""

import hashlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from usb_acr.io.atomic import write_atomic
from usb_acr.labeling.review.lists import Review, Suggestion
from usb_acr.labeling.sources.table_reader import NO_CLASS
from usb_acr.labeling.thumbnails import create_thumbnails
from usb_acr.report.page import load_template

MARKER = '<meta name="generator" content="usb_acr review">'
THUMBNAIL_SIDE, MAX_TOTAL_BYTES = 512, 8_000_000


def get_download_name(review: Review) -> str:
    """It contains the run's name, so that each round's file is distinct."""
    return f"answers_{review.predictor.path.absolute().parent.name}.csv"


def write_page(review: Review, rows: Sequence[Suggestion], path: Path) -> None:
    files = [str(review.root / row.path) for row in rows]
    urls = create_thumbnails(files, review.predictor.spec, THUMBNAIL_SIDE, MAX_TOTAL_BYTES // max(1, len(rows)))
    content = {
        "storageKey": hashlib.sha256(ascii((review.root, rows)).encode()).hexdigest(),  # unique to this page
        "downloadName": get_download_name(review),
        "classes": sorted({*review.predictor.classes, *review.collection.labeled}),
        "noClass": NO_CLASS,
        "rows": [{**row._asdict(), "image": urls.get(file)} for row, file in zip(rows, files, strict=True)],
    }
    command = shlex.join(["usb-acr", "label", review.root.name, get_download_name(review)])
    page = load_template(__package__, "page.html").render(content=content, title=review.root.name, command=command)
    write_atomic(path, page.encode(errors="replace"))
