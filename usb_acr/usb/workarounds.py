"""Workarounds for behavior that USB's code has no argument for."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode


class _CudaRedirect(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].to(self.device) if func is torch.Tensor.cuda else func(*args, **(kwargs or {}))


def redirect_cuda(device: torch.device) -> AbstractContextManager[Any]:
    """Within it, `.cuda()` sends a tensor to `device`. USB's code calls that wherever it runs."""
    return nullcontext() if device.type == "cuda" else _CudaRedirect(device)


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def seed_everything(seed: int) -> None:
    """USB's readers and transforms use the global random generators."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
