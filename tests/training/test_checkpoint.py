"""Checkpoints that cannot be loaded."""

import random

import pytest
import torch

from tests.support import get_run_directory
from tests.training.support import assert_rejected


def flip_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "corrupt", [lambda content: content[:-999], lambda _: b"", flip_bit], ids=["truncated", "empty", "bit flip"]
)
def test_corrupt_checkpoint_is_rejected(tiny, unfinished_directory, corrupt):
    path = unfinished_directory / "latest_model.pth"
    path.write_bytes(corrupt(path.read_bytes()))
    assert_rejected(tiny, "latest_model.pth is corrupt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"model": {}, "it": 5}, "not written by usb_acr"),
        ({"format_version": 99}, "Upgrade usb_acr"),
        ({"format_version": 1, "code": random.Random()}, "corrupt or unreadable"),
    ],
    ids=["foreign", "newer format", "pickled object"],
)
def test_unsupported_checkpoint_is_rejected(tiny, content, message):
    get_run_directory(tiny).mkdir(parents=True)
    torch.save(content, get_run_directory(tiny) / "latest_model.pth")
    assert_rejected(tiny, message)
