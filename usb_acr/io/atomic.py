"""Writing files so that a reader finds the old content or the new, never a part."""

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from usb_acr.errors import UserError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turns a failure to write `path`, such as a full disk, into a `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Earlier files are intact. "
            "Fix that, or choose another path, and run the command again."
        ) from None


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. It writes through a symlink, and into a pipe."""
    with translate_write_errors(path):
        if is_stream(path):
            with path.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def check_output_path(path: Path, marker: str, option: str = "--out") -> None:
    """Only an earlier output of the same kind, which contains `marker`, may be replaced."""
    if is_stream(path):
        return
    if (target := Path(os.path.realpath(path))).is_symlink():
        raise UserError(f"{path} is a symlink loop. Choose another {option}.")
    if not target.parent.is_dir():
        raise UserError(f"The directory {target.parent} does not exist. Create it, or choose another {option}.")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _contains_text(path, marker))):
        raise UserError(f"{path} exists, and this command did not write it. Choose another {option}.")


def _contains_text(path: Path, text: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0
