"""Stopping a run: between two steps on a signal or at a time limit, and at once on a second Ctrl-C."""

import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DEBOUNCE_SECONDS = 0.1  # a repeat within it is the same Ctrl-C, which tools such as `timeout` send twice
TIME_LIMIT = 1  # a stop reason below all the signal numbers


class StopCondition:
    def __init__(self, max_minutes: float | None = None) -> None:
        self.deadline = time.monotonic() + 60 * (max_minutes or math.inf)
        self.signal_number, self.interrupted_at = 0, math.inf

    def on_signal(self, number: int) -> None:
        """A second Ctrl-C does not wait for the step to end."""
        if number == signal.SIGINT:
            self.interrupted_at = min(self.interrupted_at, now := time.monotonic())
            if now > self.interrupted_at + DEBOUNCE_SECONDS:
                raise KeyboardInterrupt
        self.signal_number = number

    def get_reason(self) -> int:
        """A signal number, `TIME_LIMIT`, or 0 to continue."""
        return self.signal_number or TIME_LIMIT * (time.monotonic() > self.deadline)


@contextmanager
def handle_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Sends SIGINT and SIGTERM to `handler`. Python delivers signals to the main thread only."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)


@contextmanager
def exit_on_second_interrupt() -> Iterator[None]:
    """Unlike a Python handler, it does not wait for native code. A run directory survives a kill at any time."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()  # Python writes each signal's number to it on arrival
    writer.setblocking(False)

    def watch_signals() -> None:
        first = math.inf
        with reader:
            while number := reader.recv(1):
                if number[0] == signal.SIGINT:
                    first = min(first, time.monotonic())
                    if time.monotonic() > first + DEBOUNCE_SECONDS:
                        os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch_signals, daemon=True).start()
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.close()
