"""Progress bars, notices and number formats for the terminal."""

import os
import sys
from typing import Any

from tqdm import tqdm


def create_progress_bar(**options: Any) -> tqdm:
    """It redraws rarely when stderr is a file."""
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    return tqdm(mininterval=interval, maxinterval=2 * interval, dynamic_ncols=True, smoothing=0.05, **options)


def track_images(title: str, image_count: int) -> tqdm:
    """A progress bar that appears only after one second."""
    return create_progress_bar(desc=title, total=image_count, unit="image", delay=1, disable=_is_muted())


def print_notice(text: str) -> None:
    if not _is_muted():
        print(text, file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    return "{} min {} s".format(*divmod(round(seconds), 60))


def format_percent(fraction: float | None) -> str:
    return "not evaluated" if fraction is None else f"{fraction:.2%}"


def _is_muted() -> bool:
    return os.environ.get("RANK", "0") != "0"
