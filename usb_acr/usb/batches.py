"""Iterating over any data loader of USB's kind, built here or by a caller."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from semilearn.datasets import DistributedSampler
from torch import Tensor, nn
from torch.utils.data import DataLoader

from usb_acr.errors import UserError
from usb_acr.usb.workarounds import patch_attribute

# Python 3.14's default on Linux would rerun the caller's script in each worker, and import USB again.
START_METHOD = "fork" if sys.platform == "linux" else None


def iter_batches(loader: Any) -> Iterator[dict[str, Any]]:
    """Ctrl-C and a scheduler's SIGTERM reach the workers too, and if they died the run could not save.

    So they ignore both, and must then be shut down here: at exit, Python would block on a SIGTERM forever.
    """
    if not isinstance(loader, DataLoader) or not loader.num_workers or loader.persistent_workers:
        yield from loader
        return
    with (
        patch_attribute(loader, "worker_init_fn", partial(_ignore_signals, loader.worker_init_fn)),
        patch_attribute(loader, "multiprocessing_context", loader.multiprocessing_context or START_METHOD),
    ):
        batches: Any = iter(loader)
    try:
        yield from batches
    finally:
        batches._shutdown_workers()


def iter_once(loader: Any) -> Iterator[dict[str, Any]]:
    """Each image once. By default `get_data_loader` shuffles and repeats them, and drops the last batch."""
    is_repeating = isinstance(getattr(loader, "sampler", None), DistributedSampler)
    if isinstance(loader, DataLoader) and (is_repeating or loader.drop_last):
        sampler = None if is_repeating else loader.sampler
        options = {name: getattr(loader, name) for name in ("batch_size", "num_workers", "collate_fn")}
        loader = DataLoader(loader.dataset, sampler=sampler, generator=torch.Generator(), **options)
    return iter_batches(loader)


def iter_labeled_pairs(loader: Any, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    return ((move_batch(batch, device)["x_lb"], batch["y_lb"]) for batch in iter_once(loader))


def move_batch(batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """Images go channels-last, and labels and indices as int64."""

    def move_tensor(tensor: Tensor) -> Tensor:
        dtype = None if tensor.is_floating_point() else torch.int64
        tensor = tensor.to(device, dtype, non_blocking=device.type == "cuda")
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    return {key: move_tensor(x) if isinstance(x, Tensor) else x for key, x in batch.items()}


def check_input_shape(model: nn.Module, image: Tensor, net: str, device: torch.device) -> None:
    """Tries one of a caller's images on a model in evaluation mode."""
    try:
        with torch.no_grad():
            model(image[None].to(device))
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"{net} cannot take the loaders' images, of {image.shape[-1]} px and {len(image)} channels. "
            f"Resize them in the transforms, or choose another net. It raised: {error}"
        ) from None


def _ignore_signals(original_init: Callable[[int], None] | None, worker: int) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    if original_init:
        original_init(worker)
