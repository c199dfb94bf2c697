"""The disk cache: eviction, and concurrent writers."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import start_process
from usb_acr import UserError
from usb_acr.io.cache import Cache, compute_key


@pytest.fixture(autouse=True)
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("USB_ACR_CACHE_DIR", str(tmp_path / "cache"))
    return Cache().path


def write_continuously(path):
    (cache := Cache()).path = path
    for i in itertools.count():
        cache.put({compute_key(b"other", str(i + j).encode()): bytes(5000) for j in range(50)})
        time.sleep(0.005)  # like a run, which computes between its writes


def test_oldest_entries_are_evicted_at_the_size_limit(cache_file, monkeypatch):
    monkeypatch.setenv("USB_ACR_CACHE_GB", "0.001")
    cache, keys = Cache(), [compute_key(bytes(i)) for i in range(600)]
    for batch in itertools.batched(keys, 5):
        cache.put({key: key * 300 for key in batch})
    assert cache.get([keys[0], keys[-1]]) == [None, keys[-1] * 300]
    assert 800_000 < cache_file.stat().st_size <= 1_000_000


def test_non_numeric_size_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("USB_ACR_CACHE_GB", "large")
    with pytest.raises(UserError, match="number of gigabytes"):
        Cache()


@pytest.mark.slow
def test_concurrent_writes_survive_a_killed_writer(cache_file, capsys):
    process, keys = start_process(write_continuously, cache_file), [compute_key(bytes(i)) for i in range(40)]
    try:
        while not Cache().get([compute_key(b"other0")])[0]:
            assert process.is_alive()
            time.sleep(0.005)
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda key: Cache().put({key: key}), keys))
    finally:
        process.kill()
        process.join()
    assert Cache().get(keys) == keys and not capsys.readouterr().err
