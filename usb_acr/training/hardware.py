"""Selecting the device and the precision."""

import os
import re
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.settings.sections import HardwareSettings
from usb_acr.training.distributed import get_local_rank, get_world_size

AUTOCAST_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}

_print_notice_once = cache(print_notice)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # fp32, bf16 or fp16
    uses_cuda_graph: bool = False
    uses_compile: bool = False

    @classmethod
    def from_names(cls, device: str = "auto", precision: str = "auto", gpu: int = 0) -> Self:
        if device in ("auto", "cuda") and (problem := diagnose_gpu(gpu)):
            if device == "cuda":
                raise UserError(problem)
            _print_notice_once(f"{problem} Using the CPU, which is far slower. Set device to cpu to skip this check.")
            device = "cpu"
        has_cuda = device != "cpu" and torch.cuda.is_available()
        if device == "auto":
            device = "cuda" if has_cuda else "cpu"
        if not {"cuda": has_cuda, "mps": torch.backends.mps.is_available(), "cpu": True}.get(device):
            raise UserError(f"device is {device}, but PyTorch finds no such device here. Set device to auto.")
        if device == "cuda" and gpu >= torch.cuda.device_count():
            raise UserError(f"There is no GPU {gpu}. Choose from 0 to {torch.cuda.device_count() - 1}.")
        selected = torch.device("cuda", gpu) if device == "cuda" else torch.device(device)
        if precision not in ("auto", *AUTOCAST_DTYPES):
            raise UserError(f"precision is {precision}. Choose from auto, fp32, bf16 and fp16.")
        return cls(selected, get_fastest_precision(selected) if precision == "auto" else precision)

    @classmethod
    def from_settings(cls, settings: HardwareSettings) -> Self:
        return cls.from_names(settings.device, settings.precision, (settings.gpu or 0) + (get_local_rank() or 0))

    def move_to_device(self, model: nn.Module) -> nn.Module:
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        # The cache of cast weights would outlive a captured step, and one forward pass has no use for it.
        dtype = AUTOCAST_DTYPES[self.precision]
        return torch.autocast(self.device.type, dtype or torch.bfloat16, bool(dtype), cache_enabled=False)

    def compile_if_enabled[T](self, function: Callable[..., T]) -> Callable[..., T]:
        if not self.uses_compile:
            return function
        torch.compiler.reset()  # or a sweep's later runs get dynamic shapes, and from the ninth no compiling
        return torch.compile(function)

    def build_loss_scaler(self) -> torch.GradScaler:
        """It is enabled only in fp16, where small gradients would underflow."""
        return torch.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def run_inference[T](self, model: Callable[[Tensor], T], inputs: Tensor) -> T:
        with torch.no_grad(), self.autocast():
            return model(inputs.to(self.device))

    def activate(self) -> None:
        """Makes a GPU the current one, and enables cuDNN's autotuning, as USB does. All this stays set."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = self.precision != "fp32"  # TF32 has 10 mantissa bits, not 23

    def to_dict(self) -> dict[str, object]:
        options = {"cuda_graph": self.uses_cuda_graph, "compile": self.uses_compile}
        return {"device": str(self), "processes": get_world_size(), **options}

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return f"{name} in {self.precision}"


def get_fastest_precision(device: torch.device) -> str:
    """The one that the hardware supports natively. PyTorch emulates the others, more slowly than fp32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def can_compile(device: torch.device) -> bool:
    """It needs Triton, a C compiler and a recent GPU, and many machines lack one of them."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing component raises another type
        reason = str(error).strip().partition("\n")[0]
        print_notice(
            f"torch.compile does not work here ({reason}). Continuing without it, which is slower. "
            "Set compile to false to skip this check."
        )
        return False
    return True


@cache
def diagnose_gpu(index: int) -> str | None:
    """Why this machine's NVIDIA GPU cannot be used. None if it can, or if there is none."""
    hint = "Install a matching build of torch, from pytorch.org"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns about the same two problems
        if not torch.cuda.is_available():
            if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_nvidia_gpu():
                return None
            if torch.version.cuda is None:
                return f"There is a GPU, but torch {torch.__version__} was built for CPUs only. {hint}."
            return (
                f"There is a GPU, but torch cannot start CUDA {torch.version.cuda} on it, most likely "
                f"because the driver is too old. {hint}, or update the driver."
            )
        if index >= torch.cuda.device_count() or torch.version.hip:
            return None
        major, minor = capability = torch.cuda.get_device_capability(index)
    # Machine code (sm) runs on later GPUs of its generation, and PTX (compute) on any later one.
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    versions = [(kind == "compute", divmod(int(number), 10)) for kind, number in targets]
    if not versions or any(version <= capability and (is_ptx or version[0] == major) for is_ptx, version in versions):
        return None
    name = torch.cuda.get_device_name(index)
    return f"torch {torch.__version__} was not built for the {name} (sm_{major}{minor}). {hint}."


def _has_nvidia_gpu() -> bool:
    try:
        return b"GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
