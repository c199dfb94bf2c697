"""Starting one process for each GPU, as USB's `multiprocessing_distributed` requests."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch.multiprocessing as mp

from usb_acr.errors import Interrupted, UserError, translate_memory_errors
from usb_acr.settings.sections import HardwareSettings
from usb_acr.training.signals import StopCondition, handle_signals


def spawn_processes(worker: Callable[[str], object], count: int, settings: HardwareSettings) -> None:
    """Calls `worker(init_method)` in `count` children, which see the environment that torchrun sets.

    Signals are forwarded to them, and their `UserError` or `Interrupted` is raised here.
    """
    failures, stop, nodes = mp.get_context("spawn").SimpleQueue(), StopCondition(), settings.world_size
    with TemporaryDirectory() as temporary:
        init_method = settings.dist_url if nodes > 1 else Path(temporary, "store").as_uri()  # needs no free port
        arguments = worker, init_method, count * settings.rank, count * nodes, failures
        children = mp.spawn(_run_child, arguments, count, join=False)

        def forward_signal(number: int) -> None:
            """As SIGTERM: a child may have received the terminal's Ctrl-C, and a second would kill it."""
            stop.on_signal(number)
            for child in children.processes:
                child.terminate()

        try:
            with handle_signals(forward_signal):
                while not children.join(timeout=0.5) and failures.empty():
                    pass
                for child in children.processes:
                    child.join(timeout=10)  # one that did not fail too would block forever
        finally:
            for child in children.processes:
                child.kill()
        if not failures.empty():
            failure = failures.get()
            raise failure if isinstance(failure, UserError) else Interrupted(stop.signal_number or failure)


def _run_child(index: int, worker: Any, init_method: str, first_rank: int, size: int, failures: Any) -> None:
    os.environ.update(LOCAL_RANK=str(index), RANK=str(first_rank + index), WORLD_SIZE=str(size))
    try:
        with translate_memory_errors():
            worker(init_method)
    except UserError as error:
        failures.put(error)
    except Interrupted as interruption:
        failures.put(interruption.signal_number)
