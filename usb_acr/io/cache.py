"""A disk cache of what is slow to compute from an image.

SQLite makes it safe under kills and among processes. Nothing depends on it: an entry that is missing or
corrupt is computed again.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from platformdirs import user_cache_path

from usb_acr.console import print_notice
from usb_acr.errors import UserError

KEY_BYTES = 16
DEFAULT_GB = 4
LOCK_TIMEOUT = 60  # seconds that one process waits for another's write

# A power cut may corrupt a file that is not synchronized, which the checksums then show.
_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER);
"""
_DROP_OLDEST = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT 16)"


def compute_key(*parts: bytes | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:KEY_BYTES]


class Cache:
    """A key-value store that evicts the oldest entries when it exceeds its size limit."""

    def __init__(self) -> None:
        directory = os.environ.get("USB_ACR_CACHE_DIR") or user_cache_path("usb_acr", appauthor=False)
        self.path = Path(directory, "features.sqlite").expanduser()
        self.max_bytes = _read_limit_gb() * 1e9

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        def read_entries(database: sqlite3.Connection) -> list[bytes | None]:
            database.execute("BEGIN")  # or each query would lock the file again
            query = "SELECT CAST(value AS BLOB), checksum FROM entries WHERE key = ?"
            rows = ((key, database.execute(query, [key]).fetchone()) for key in keys)
            return [x[0] if x and _compute_checksum(key, x[0] or b"") == x[1] else None for key, x in rows]

        return self._run_transaction(read_entries) or [None] * len(keys)

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        def write_entries(database: sqlite3.Connection) -> None:
            rows = ((key, value, _compute_checksum(key, value)) for key, value in entries.items())
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
            while _get_size(database) > self.max_bytes and database.execute(_DROP_OLDEST).rowcount:
                pass

        if entries:
            self._run_transaction(write_entries)

    def _run_transaction[T](self, operation: Callable[[sqlite3.Connection], T]) -> T | None:
        """None if the cache is off. An error disables it for this command."""
        if not self.max_bytes:
            return None
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT)) as database, database:
                database.executescript(_SCHEMA)
                return operation(database)
        except (sqlite3.Error, OSError) as error:
            print_notice(f"The cache {self.path} cannot be used ({error}). Continuing without it.")
            self.max_bytes = 0
            if type(error) is sqlite3.DatabaseError:  # it is corrupt, so the next command starts a new one
                with suppress(OSError):
                    self.path.unlink()
            return None


def _read_limit_gb() -> float:
    text = os.environ.get("USB_ACR_CACHE_GB") or str(DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise UserError(f"USB_ACR_CACHE_GB is {text!r}. Give a number of gigabytes, or 0 for no cache.")


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _get_size(database: sqlite3.Connection) -> int:
    pragmas = "page_count", "freelist_count", "page_size"
    pages, free, page_size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
    return (pages - free) * page_size
