"""From USB's `args` to the algorithm that they name, with `AlgorithmMixin` mixed in."""

from argparse import Namespace
from typing import Any

from semilearn.core.utils import ALGORITHMS
from torch import nn

from usb_acr.builder import DatasetReader
from usb_acr.errors import UserError
from usb_acr.settings.registry import METHODS, NETS, NetBuilder
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import IN_MEMORY_DATASET
from usb_acr.training.hardware import Hardware
from usb_acr.usb.arguments import build_args, parse_args
from usb_acr.usb.baselines.algorithms import get_baseline_bases
from usb_acr.usb.mixin import AlgorithmMixin
from usb_acr.usb.registry import get_imbalanced_algorithms
from usb_acr.usb.workarounds import redirect_cuda


def build_algorithm(
    args: Namespace, net_builder: NetBuilder | None = None, tb_log: Any = None, logger: Any = None
) -> Any:
    """Without `net_builder`, the net is the one that `args.net` names."""
    settings = parse_args(args, getattr(args, "imb_algorithm", None))
    args, net_builder = build_args(settings, **vars(args)), net_builder or NETS[settings.net.name].builder(settings)
    with redirect_cuda(Hardware.from_settings(settings.hardware).device):
        return _compose_class(settings)(args, net_builder=net_builder, tb_log=tb_log, logger=logger)


def train_algorithm(settings: Settings, read: DatasetReader | None) -> None:
    """Runs the stages that USB's train.py looks for."""
    algorithm = build_algorithm(build_args(settings, usb_acr_reader=read))
    for name in "warmup", "train", "finetune":
        if callable(stage := getattr(algorithm, name, None)):
            stage()


def build_untrained_model(settings: Settings, class_count: int) -> nn.Module:
    """The model of a plugin's algorithm. One that derives from ACR is built without its data."""
    METHODS[settings.method.name]  # raises if the plugin is missing
    changes: dict[str, Any] = {"device": "cpu", "gpu": None, "compile": False, "cuda_graph": False, "load_path": None}
    if issubclass(get_imbalanced_algorithms()[settings.method.name], AlgorithmMixin):
        changes |= {"dataset": IN_MEMORY_DATASET, "num_classes": class_count, "eval_split": "test"}
        changes |= {"ulb_profile": None, "labeled_share": None}
    return build_algorithm(build_args(settings.replace(**changes))).ema_model


def _compose_class(settings: Settings) -> type:
    """Combines the imbalanced algorithm and the base algorithm, as `get_imb_algorithm` does."""
    method = settings.method
    registered = get_imbalanced_algorithms().get(str(method.imb_algorithm))
    if registered is None and METHODS[method.name].build:
        raise UserError(f"{method.name} is not one of USB's classes. Train it with usb_acr.train.")
    has_mixin = registered and issubclass(registered, AlgorithmMixin)
    bases: Any = (registered,) if has_mixin else get_baseline_bases(method, registered)
    return type(method.name, (*bases, ALGORITHMS[method.algorithm]), {})
