"""The exponential moving average of a model."""

from copy import deepcopy

import torch
from torch import Tensor, nn


def copy_for_ema(model: nn.Module) -> nn.Module:
    """Frozen parameters are shared, so that memory and a checkpoint hold them once.

    The others still require gradients, as DistributedDataParallel rejects a model in which none does.
    """
    shared = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
    return deepcopy(model, shared).eval()


class EMA:
    """Moves `average` towards `model`: parameters by an exponential average, buffers by copying.

    The momentum warms up to `momentum`, so that the initial weights never dominate the average. After
    `restart` updates, the warm-up starts again.
    """

    def __init__(self, model: nn.Module, average: nn.Module, momentum: float, restart: int = 0) -> None:
        self.average, self.momentum, self.restart = average, momentum, restart
        pairs = list(zip(average.parameters(), model.parameters(), strict=True))
        self.averages: list[Tensor] = [a for a, p in pairs if p.requires_grad]
        self.parameters: list[Tensor] = [p for _, p in pairs if p.requires_grad]
        self.updates = self.parameters[0].new_zeros((), dtype=torch.int64)
        # A foreach call is one kernel only when its tensors share a type.
        self.buffers: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for copy, buffer in zip(average.buffers(), model.buffers(), strict=True):
            copies, buffers = self.buffers.setdefault(buffer.dtype, ([], []))
            copies.append(copy)
            buffers.append(buffer)

    @torch.no_grad()
    def update(self) -> None:
        count = self.updates - self.restart * (self.updates >= self.restart) if self.restart else self.updates
        momentum = (count / (count + 10)).clamp(max=self.momentum)
        self.updates.add_(1)
        # a + (1 − m)(p − a), in place. `_foreach_lerp_` would read a tensor weight back to the host.
        torch._foreach_sub_(self.averages, self.parameters)
        torch._foreach_mul_(self.averages, momentum)
        torch._foreach_add_(self.averages, self.parameters)
        for copies, buffers in self.buffers.values():
            torch._foreach_copy_(copies, buffers)
