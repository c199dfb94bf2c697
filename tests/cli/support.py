"""Running `usb-acr` in the test's process."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from usb_acr import cli


def run_command(*arguments):
    cli.main([str(argument) for argument in arguments])


def run_failing_command(*arguments, status=2):
    with pytest.raises(SystemExit) as raised:
        run_command(*arguments)
    assert raised.value.code == status


def assert_predict_preserves_outputs(run, images, output_directory, edit):
    """`predict` writes through a symlink and a pipe, and backs up a file with the `edit`, a pair (old, new)."""
    target, link, pipe = (output_directory / name for name in ("target.csv", "link.csv", "pipe"))
    link.symlink_to(target)
    arguments = "predict", run.path, images, "--out"
    for _ in range(2):
        run_command(*arguments, link)
    expected = target.read_bytes()
    assert link.is_symlink() and not list(output_directory.glob("*earlier*"))
    target.write_bytes(edited := expected.replace(*edit, 1))
    run_command(*arguments, link)
    assert target.read_bytes() == expected != edited == (output_directory / "link.earlier1.csv").read_bytes()
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as executor:
        received = executor.submit(pipe.read_bytes)
        run_command(*arguments, pipe)
    assert received.result() == expected and pipe.is_fifo()
