"""Collective operations among a run's processes. With one process, each is a plain local call."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from inspect import signature
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from usb_acr.errors import UserError

Gather = Callable[[Any], list[Any]]  # `all_gather`, or a local substitute

TIMEOUT = timedelta(hours=6)  # processes wait while the first downloads and decodes the data


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def get_local_rank() -> int | None:
    """This process's index on its node, if a launcher has started several."""
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ
    return int(os.environ["LOCAL_RANK"]) if is_launched else None


@contextmanager
def join_process_group(device: torch.device, init_method: str = "env://") -> Iterator[None]:
    """Joins the other processes that torchrun or `launcher.spawn_processes` started."""
    if get_local_rank() is None or get_world_size() > 1:
        yield
        return
    if device.type == "mps":
        raise UserError("PyTorch cannot train on mps with several processes. Start one, or set device to cpu.")
    # gloo's threads run while anything references the group, and can abort a process that exits. A training
    # loop references it until it is collected, and this module would forever if it were imported later.
    import torch.distributed.nn  # noqa: F401

    atexit.register(gc.collect)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method, TIMEOUT, int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"]))
    try:
        yield
    finally:
        dist.destroy_process_group()


def all_gather[T](value: T) -> list[T]:
    """Every process's value, by rank."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def concatenate_shards(tensors: list[Tensor]) -> Tensor:
    """Every process's tensors, concatenated on the CPU. A process may have none."""
    local = [torch.cat(tensors).cpu()] if tensors else []
    return torch.cat([tensor for shard in all_gather(local) for tensor in shard])


def all_reduce_max(value: int) -> int:
    """Cheap enough for every step: it runs between hosts, and does not synchronize with a GPU."""
    if get_world_size() == 1:
        return value
    # USB's train.py starts the processes with NCCL alone, which cannot send a host tensor.
    group = None if "gloo" in dist.get_backend_config() else _create_gloo_group(dist.group.WORLD)
    dist.all_reduce(tensor := torch.tensor(value), dist.ReduceOp.MAX, group)
    return int(tensor)


def run_on_rank_zero[T](action: Callable[[], T]) -> T:
    """Every process gets the result of `action`, or its error."""
    if get_world_size() == 1:
        return action()
    outcome = [_capture_error(action) if get_rank() == 0 else None]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return cast(T, outcome[0])


def run_local_rank_zero_first[T](action: Callable[[], T]) -> T:
    """Runs `action` everywhere, so that a download happens once on a node. Any error is raised in all."""
    outcome = None
    index = get_rank() if get_local_rank() is None else get_local_rank()  # USB's launcher sets no local rank
    for is_turn in not index, bool(index):
        outcome = _capture_error(action) if is_turn else outcome
        for error in filter(None, all_gather(outcome if isinstance(outcome, Exception) else None)):
            raise error
    return cast(T, outcome)


def convert_sync_batch_norm(model: nn.Module, device: torch.device) -> nn.Module:
    """PyTorch can synchronize batch norms on GPUs only."""
    if get_world_size() == 1 or device.type != "cuda":
        return model
    from timm.layers import convert_sync_batchnorm  # torch's would drop the activation within timm's norms

    return convert_sync_batchnorm(model)


def wrap_model(model: nn.Module) -> nn.Module:
    if get_world_size() == 1:
        return model
    has_new_name = "forward_sync_buffers" in signature(DistributedDataParallel).parameters  # not in torch 2.11
    options: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
    # A static graph allows parameters that get no gradient, like two batch norms in USB's WRN.
    return DistributedDataParallel(model, static_graph=True, **options)


def unwrap_model(model: nn.Module) -> nn.Module:
    return dict(model.named_children()).get("module", model)


def broadcast_buffers(model: nn.Module) -> None:
    """Gives every process the batch-norm statistics of rank zero, which are the ones that are saved."""
    for buffer in model.buffers() if get_world_size() > 1 else ():
        dist.broadcast(buffer, 0)


@cache
def _create_gloo_group(_: dist.ProcessGroup | None) -> Any:
    return dist.new_group(backend="gloo")


def _capture_error[T](action: Callable[[], T]) -> T | Exception:
    try:
        return action()
    except (UserError, OSError) as error:
        return error
