"""The state of a run, and its conversion to and from a checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from usb_acr.data.dataset import DatasetInfo
from usb_acr.errors import RunMismatchError, UserError
from usb_acr.settings.schema import Settings
from usb_acr.training.checkpoint import Checkpoint, load_checkpoint
from usb_acr.training.distributed import Gather, all_gather, get_rank, get_world_size, run_on_rank_zero
from usb_acr.training.hardware import Hardware
from usb_acr.training.method import Method
from usb_acr.training.optimizer import ParameterUpdater, load_optimizer_state
from usb_acr.training.provenance import get_plugin_digests
from usb_acr.training.pseudo_labels import PseudoLabelLog

# The checkpoint key of each field of `Progress` but `step`.
PROGRESS_KEYS = {"best_step": "best_it", "best_accuracy": "best_eval_acc", "aim_run": "aim_run_hash"}
PROGRESS_KEYS |= {"seconds": "seconds", "temperature": "temperature"}


@dataclass
class Progress:
    step: int = 0  # the current one, counted from 0. Between steps it is the number completed
    best_step: int = 0
    best_accuracy: float = 0.0
    seconds: float = 0.0
    temperature: float | None = None  # the divisor that calibrates the logits
    aim_run: str | None = None  # so that a resumed run extends Aim's curves


@dataclass(eq=False)
class RunState:
    settings: Settings
    hardware: Hardware
    data: DatasetInfo
    method: Method
    updater: ParameterUpdater
    progress: Progress

    def __post_init__(self) -> None:
        device = self.hardware.device
        self.pseudo_labels = PseudoLabelLog(len(self.data.is_unlabeled), len(self.data.classes), device)
        self.update_count = torch.zeros((), dtype=torch.int64, device=device)
        self._generator: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self._random_states: dict[str, list[Tensor]] = {}  # by device type, for each process

    @property
    def ema_model(self) -> nn.Module:
        return self.updater.ema.average

    def record_update(self, unlabeled_indices: Tensor | None, pseudo_labels: Tensor | None) -> None:
        if unlabeled_indices is not None and pseudo_labels is not None:
            self.pseudo_labels.record(unlabeled_indices, pseudo_labels, self.update_count)
        self.update_count.add_(1)

    def restore_random_state(self) -> None:
        """Call it just before the first step. On another device type or world size, a new stream starts."""
        entropy = [self.settings.run.seed, self.progress.step, get_rank()]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        if len(states := self._random_states.get(self.hardware.device.type, [])) == get_world_size():
            self._generator.set_rng_state(states[get_rank()])

    def check_finite(self, *tensors: Tensor, gather: Gather = all_gather) -> None:
        if not all(gather(bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all()))):
            hint = "precision fp32, " * (self.hardware.precision == "fp16") + "a lower lr, or clip_grad"
            raise UserError(
                f"The loss or the weights are no longer finite at step {int(self.update_count)}, so the run "
                f"stops without saving. Try {hint}, under another save_name."
            )

    def state_dict(self, gather: Gather = all_gather) -> Checkpoint:
        """Every process must call it, unless `gather` is local."""
        model, updater = self.method.model, self.updater
        self.check_finite(*model.parameters(), *model.buffers(), gather=gather)
        return {
            "epoch": 1,  # for readers of USB's checkpoints
            **self.method.state_dict(),
            "loss_scaler": updater.scaler.state_dict(),
            "model": model.state_dict(),
            "ema_model": self.ema_model.state_dict(),
            "layout": self._describe_layout(),
            "scored_output": self.method.scored_output,
            "optimizer": updater.optimizer.state_dict(),
            "scheduler": updater.scheduler and updater.scheduler.state_dict(),
            "it": int(self.update_count),
            **{key: getattr(self.progress, name) for name, key in PROGRESS_KEYS.items()},
            "pseudo_labels": self.pseudo_labels.merge_ranks(gather),
            "settings": self.settings.to_dict(),
            "precision": self.hardware.precision,
            "plugins": get_plugin_digests(self.settings),
            "random_state": {self.hardware.device.type: gather(self._generator.get_rng_state())},
            **self.data.state_dict(),
        }

    def load(self, path: Path) -> Checkpoint:
        """Loads in place, as the EMA and a captured step reference the tensors. Only rank zero reads."""
        saved, updater = run_on_rank_zero(lambda: load_checkpoint(path)), self.updater
        self._check_compatible(saved, path.parent)
        self.method.model.load_state_dict(saved["model"])
        self.ema_model.load_state_dict(saved["ema_model"])
        load_optimizer_state(updater.optimizer, saved["optimizer"])
        if updater.scheduler:
            updater.scheduler.load_state_dict(saved["scheduler"])
        if saved["loss_scaler"]:  # empty unless the run was in fp16
            updater.scaler.load_state_dict(saved["loss_scaler"])
        self.pseudo_labels.entries[:] = saved["pseudo_labels"]
        self.update_count.fill_(saved["it"])
        updater.ema.updates.fill_(saved["it"])
        vars(self.progress).update({name: saved[key] for name, key in PROGRESS_KEYS.items()}, step=saved["it"])
        self._random_states = saved["random_state"]
        self.method.load_state_dict(saved)
        return saved

    def _check_compatible(self, saved: Checkpoint, directory: Path) -> None:
        hint, weights = self.data.get_mismatch_hint(directory), self.method.model.state_dict()
        if saved["classes"] != self.data.classes:
            changed = ", ".join(sorted(set(saved["classes"]) ^ set(self.data.classes)) or ["their order"])
            raise RunMismatchError(f"The run in {directory} started with other classes: {changed}. {hint}")
        old_shapes, new_shapes = ({name: x.shape for name, x in each.items()} for each in (saved["model"], weights))
        if saved["data_checksum"] != self.data.checksum or old_shapes != new_shapes:
            what = "images, labels or transforms" if old_shapes == new_shapes else "classes or the net's layers"
            raise RunMismatchError(f"The {what} are not those that the run in {directory} started with. {hint}")

    def _describe_layout(self) -> dict[str, str | None] | None:
        """The prefixes of the method's predicting layers in the model's state dict."""
        if (layers := self.method.scored_layers()) is None:
            return None
        prefixes = {module: name and f"{name}." for name, module in self.method.model.named_modules()}
        return {"net": prefixes[layers[0]], "head": None if layers[1] is None else prefixes[layers[1]]}
