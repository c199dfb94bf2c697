"""The one rule that turns a label into a class name: for directories, tables and Python values."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from usb_acr.errors import UserError
from usb_acr.io.spreadsheet import unescape_cell

MISSING_VALUES = {"", "-1", "nan", "<na>", "n/a", "#n/a", "null"}


def parse_class_name(label: object) -> str:
    """Strips whitespace and invisible characters, and composes accents, which macOS stores decomposed."""
    text = label.decode(errors="surrogateescape") if isinstance(label, bytes) else str(label)
    name = unescape_cell(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b\0]", "", text)).strip())
    if re.search("[\ud800-\udfff]", name):
        raise UserError(f"The class name {name!a} is not UTF-8 text. Rename it.")
    if label is None or _strip_decimals(name).lower() in MISSING_VALUES:
        raise UserError(
            f"The label {name!r} often stands for a missing one. If these images have none, give them as "
            "`unlabeled`, or leave their label empty in a table. If it is a class, rename it."
        )
    return name


def group_by_class[T](groups: Iterable[tuple[object, Sequence[T]]]) -> dict[str, list[T]]:
    """From (label, images) pairs to the images of each class, in the order of first appearance."""
    named = [(parse_class_name(label), images) for label, images in groups]
    spellings: dict[str, str] = {}
    for name in sorted({name for name, _ in named}, key=lambda name: (len(name), name)):
        other = spellings.setdefault(_canonicalize_name(name), name)
        if _strip_decimals(other) != _strip_decimals(name):
            raise UserError(
                f"The labels {name!r} and {other!r} differ only in case, spaces or how a number is written. "
                "Use one spelling, or if they are two classes, rename one."
            )
    classes: dict[str, list[T]] = {}
    for name, images in named:
        classes.setdefault(spellings[_canonicalize_name(name)], []).extend(images)
    return classes


def find_class_index(name: str, classes: Sequence[str]) -> int | None:
    if name in classes:
        return classes.index(name)
    return next((i for i, known in enumerate(classes) if _strip_decimals(known) == _strip_decimals(name)), None)


def _strip_decimals(name: str) -> str:
    """Spreadsheets and pandas write 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def _canonicalize_name(name: str) -> str:
    name = " ".join(_strip_decimals(name).casefold().split())
    name = {"false": "0", "true": "1"}.get(name, name)
    is_decimal = re.fullmatch(r"\d+\.\d+", name)
    return str(Decimal(name)).rstrip("0") if is_decimal else re.sub(r"^0+(?=\d+$)", "", name)
