"""The exceptions that end a run early."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Invalid settings, data or files. The message names the cause and the fix; commands exit with status 2.

    Example:
        >>> try:
        ...     usb_acr.train("acr_digits", lr=-1)
        ... except usb_acr.UserError as error:
        ...     print(error)
    """


class RunMismatchError(UserError):
    """A run directory holds a run with other settings, images or labels."""


class Interrupted(SystemExit):
    """A signal stopped the run after it had saved. Exits with the shell's status for that signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """torch reports memory exhaustion as a RuntimeError, whose text depends on the device and the system."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        patterns = "out of memory", "can't allocate memory", "not enough memory", "bad_alloc"
        if isinstance(error, RuntimeError) and not any(pattern in str(error) for pattern in patterns):
            raise
        raise UserError(
            "Out of memory. Saved files are intact. Lower eval_batch_size or max_memory_gb, or for "
            "a new run batch_size or img_size. On a GPU, setting cuda_graph to false also saves memory."
        ) from error
