"""The second half of a step: fused optimizers, a schedule that runs on the device, and the update."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD, AdamW, Optimizer

from usb_acr.errors import UserError
from usb_acr.settings.sections import OptimSettings
from usb_acr.training.ema import EMA
from usb_acr.training.hardware import Hardware


class Scheduler(Protocol):
    """`CosineSchedule`, or one of torch's."""

    def step(self) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


class CosineSchedule:
    """A linear warm-up for `warmup` steps, then `cos(7πt / 16T)`.

    Each group's rate becomes a view of one device tensor, as a Python number would be frozen into a
    captured step.
    """

    def __init__(self, optimizer: Optimizer, steps: int, warmup: int, device: torch.device) -> None:
        self.steps, self.warmup = steps, warmup
        self.peaks = torch.tensor([group["lr"] for group in optimizer.param_groups], device=device)
        self.rates = self.peaks.clone()
        self.position = torch.zeros((), dtype=torch.int64, device=device)
        for group, rate in zip(optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate
        self._set_rates()

    def step(self) -> None:
        self.position.add_(1)
        self._set_rates()

    def state_dict(self) -> dict[str, int]:
        return {"last_epoch": int(self.position)}  # the name that torch's schedulers give their step

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position.fill_(state["last_epoch"])
        self._set_rates()

    def _set_rates(self) -> None:
        rising = self.position / max(1, self.warmup)
        falling = ((self.position - self.warmup) * (7 * math.pi / 16 / (self.steps - self.warmup))).cos()
        self.rates.copy_(self.peaks * torch.where(self.position < self.warmup, rising, falling))


@dataclass(frozen=True)
class ParameterUpdater:
    """From a loss to new weights. It works in place, and never synchronizes with the host."""

    optimizer: Optimizer
    scheduler: Scheduler | None
    ema: EMA
    clip_grad: float
    scaler: torch.GradScaler

    def __post_init__(self) -> None:
        if self.scaler.is_enabled() and isinstance(self.optimizer, SGD):
            self.optimizer.register_step_pre_hook(_initialize_momentum)

    @property
    def learning_rate(self) -> Tensor | float:
        """That of the last layers, in the next update."""
        rate = self.optimizer.param_groups[-1]["lr"]
        return rate.clone() if isinstance(rate, Tensor) else rate

    def update(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        if self.clip_grad:
            self.scaler.unscale_(self.optimizer)
            clip_grad_norm_(self.ema.parameters, self.clip_grad)
        self.scaler.step(self.optimizer)  # in fp16, a step whose gradients overflow changes no weight
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.scheduler:
            self.scheduler.step()
        self.ema.update()


def _initialize_momentum(optimizer: Optimizer, *_: object) -> None:
    """Fused SGD leaves its buffers uninitialized if the scaler skips its first step, as it often does."""
    for parameter in (each for group in optimizer.param_groups for each in group["params"]):
        if parameter.grad is not None and "momentum_buffer" not in optimizer.state[parameter]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def build_optimizer(
    model: nn.Module, net: nn.Module, settings: OptimSettings, hardware: Hardware
) -> tuple[Optimizer, CosineSchedule]:
    """For all of `model`. The `net` within it says which parameters do not decay, and has the layers."""
    groups, lr = _group_parameters(model, net, settings), settings.lr
    if settings.optimizer == "AdamW":
        optimizer: Optimizer = AdamW(groups, lr=lr, fused=True, capturable=hardware.uses_cuda_graph)
    else:
        optimizer = SGD(groups, lr=lr, momentum=settings.momentum, nesterov=settings.momentum > 0, fused=True)
    return optimizer, CosineSchedule(optimizer, settings.steps, settings.warmup_steps, hardware.device)


def load_optimizer_state(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Loads the moments and the rates. The groups belong to this device, and hold the schedule's tensors."""
    groups = optimizer.param_groups
    optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["state"]})
    optimizer.param_groups = groups
    for group, stored in zip(groups, saved["param_groups"], strict=True):
        if not isinstance(group["lr"], Tensor):
            group["lr"] = stored["lr"]


def _group_parameters(model: nn.Module, net: nn.Module, settings: OptimSettings) -> list[dict[str, Any]]:
    """A checkpoint numbers the parameters by these groups, so their order must stay."""
    names = {parameter: name for name, parameter in net.named_parameters()}
    exempt = set(getattr(net, "no_weight_decay", list)())
    layers = _index_layers(net) if settings.layer_decay < 1 else {}
    last = max(layers.values(), default=0)  # heads on top of the net belong to it too
    groups: dict[tuple[int, bool], list[Tensor]] = {} if layers else {(0, False): [], (0, True): []}
    for parameter in model.parameters():
        if parameter.requires_grad:
            name = names.get(parameter, "")
            decays = parameter.ndim > 1 and name not in exempt and not name.endswith(".bias")
            groups.setdefault((layers.get(name, last), decays), []).append(parameter)
    lr, factor, weight_decay = settings.lr, settings.layer_decay, settings.weight_decay
    return [
        {"params": members, "lr": factor ** (last - layer) * lr, "weight_decay": weight_decay * decays}
        for (layer, decays), members in groups.items()
    ]


def _index_layers(net: Any) -> dict[str, int]:
    """The layer of each of the net's parameters, counted from the input."""
    from timm.models import group_parameters

    if not hasattr(net, "group_matcher"):
        raise UserError("layer_decay needs a net with a group_matcher, as USB's have. Set layer_decay to 1.")
    layers: Any = group_parameters(net, net.group_matcher(coarse=False), reverse=True)
    return layers
