"""What every one of USB's algorithms needs beyond `AlgorithmMixin`. It keeps its `train_step`."""

from argparse import Namespace
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import torch
from semilearn.core import AlgorithmBase
from torch import Tensor, nn

from usb_acr.data.registry import MISSING_DATA
from usb_acr.errors import UserError
from usb_acr.training.distributed import get_world_size
from usb_acr.training.evaluator import compute_outputs
from usb_acr.training.hardware import Hardware
from usb_acr.usb.mixin import AlgorithmMixin
from usb_acr.usb.workarounds import patch_attribute


class AutocastNet(nn.Module):
    """Runs a net in the run's precision, and gives float32, in which the baselines' heads and losses work."""

    def __init__(self, backbone: Any, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self.hardware, self.num_features = backbone, hardware, backbone.num_features

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        with self.hardware.autocast():
            return {name: value.float() for name, value in self.backbone(images).items()}


class BaselineMixin(AlgorithmMixin):
    """Precedes USB's class in the MRO, and so overrides its handling of data, the loop and checkpoints."""

    head: str | None = None  # the name of the linear layer that it adds to the net, and predicts with
    head_output = "logits"  # that layer's key among the model's outputs

    def __init__(self, args: Namespace, net_builder: Any, tb_log: Any = None, logger: Any = None) -> None:
        if get_world_size() > 1:
            raise UserError("USB's algorithms run here on one device. Start one process, and set gpu.")
        with redirect_stdout(StringIO()):  # some print their class weights
            super().__init__(args, net_builder, tb_log, logger)
        self.pseudo_labels: Tensor | None = None
        self.consistency_loss.register_forward_pre_hook(self._record_pseudo_labels, with_kwargs=True)

    @property
    def scored_output(self) -> str:  # type: ignore[override]
        return self.head_output

    def add_heads(self, net: nn.Module) -> nn.Module:
        return AutocastNet(net, self.hardware)

    def get_linear_heads(self, model: Any) -> dict[str, nn.Module | None]:
        if not type(model).__module__.startswith((__name__, "semilearn.imb_algorithms")):  # a plugin's model
            return {}
        return {"logits": None} | ({self.head_output: getattr(model, self.head)} if self.head else {})

    def use_data(self) -> None:
        infos = self.source.info, self.used_data or self.source.info
        new, old = ((info.labeled_counts, len(info.is_unlabeled)) for info in infos)
        if new != old and (name := self.settings.method.imb_algorithm):
            raise UserError(f"{name} has counted the config's images, and the loaders hold others.")
        super().use_data()

    def set_dataset(self) -> dict[str, Any] | None:
        if not (datasets := super().set_dataset()) and self.settings.method.imb_algorithm:
            raise UserError(f"USB's imbalanced algorithms cannot take their data from Trainer.fit. {MISSING_DATA}")
        return datasets

    def set_optimizer(self) -> Any:
        optimizer, schedule = super().set_optimizer()
        if optimizer.defaults.get("momentum"):  # fused SGD cannot start on a head that joins the loss late
            for parameter in self.hardware.move_to_device(self.model).parameters():
                if parameter.requires_grad:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer, schedule

    def train_step(self, **batch: Tensor) -> Any:
        out_dict, log_dict = super().train_step(**batch)
        return out_dict | {"pseudo_labels": self.pseudo_labels}, log_dict

    def evaluate(self, eval_dest: str = "eval", out_key: str = "logits", return_logits: bool = False) -> Any:
        if eval_dest != "eval_ulb":
            return super().evaluate(eval_dest, out_key, return_logits)
        if not (unlabeled := self.source.info.unlabeled_total):
            raise UserError(f"{self.settings.method.name} needs unlabeled images, and there are none.")
        batches = self.batch_loader.iter_unlabeled_batches(unlabeled + 1)
        (logits,) = compute_outputs(self.ema_model, self.hardware, batches, [self.scored_output])
        return {"eval_ulb/logits": logits.numpy()}

    def _record_pseudo_labels(self, _: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        if kwargs.get("mask") is not None and args[1].ndim == 1:
            self.pseudo_labels = torch.where(kwargs["mask"] > 0, args[1], -1)


class LogitAdjustment(AlgorithmBase):
    """Menon et al. (ICLR 2021). It precedes the base algorithm, and changes only its labeled loss."""

    def train_step(self, **batch: Tensor) -> Any:
        counts, ce_loss = torch.tensor(self.source.info.labeled_counts, device=self.gpu), self.ce_loss
        shift = self.args.la_tau * (counts / counts.sum()).log()
        with patch_attribute(self, "ce_loss", lambda x, *args, **kwargs: ce_loss(x + shift, *args, **kwargs)):
            return super().train_step(**batch)
