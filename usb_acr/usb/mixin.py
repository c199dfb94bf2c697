"""What lets a USB algorithm run on this package's data, on any device, and in either training loop."""

import warnings
from argparse import Namespace
from functools import cached_property
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import torch
from semilearn.core import AlgorithmBase
from torch import Tensor, nn
from torch.optim import Optimizer

from usb_acr import builder
from usb_acr.data.dataset import DatasetInfo
from usb_acr.nets.build import describe_layers
from usb_acr.settings.registry import METHODS, NETS, NetBuilder
from usb_acr.settings.sections import IN_MEMORY_DATASET
from usb_acr.training.callbacks import TextLogger
from usb_acr.training.checkpoint import Checkpoint, save_checkpoint
from usb_acr.training.distributed import get_rank, get_world_size, unwrap_model
from usb_acr.training.ema import copy_for_ema
from usb_acr.training.evaluator import evaluate_model
from usb_acr.training.method import Method
from usb_acr.training.optimizer import CosineSchedule, build_optimizer
from usb_acr.training.state import Progress
from usb_acr.usb import arguments, batches, datasets, hooks, loaders
from usb_acr.usb.adapter import AlgorithmAdapter
from usb_acr.usb.registry import get_registered_name

# The state of the masking hooks of USB's base algorithms.
BASE_STATE_PATHS = {
    "flexmatch": ("MaskingHook.classwise_acc", "MaskingHook.selected_label"),
    "freematch": ("MaskingHook.time_p", "MaskingHook.p_model", "MaskingHook.label_hist"),
}


def _alias_progress(name: str) -> Any:
    """An attribute of USB's that is a field of `Progress`."""
    return property(lambda self: getattr(self.progress, name), lambda self, x: setattr(self.progress, name, x))


class AlgorithmMixin(AlgorithmBase):
    """Fills USB's extension points from `usb_acr.builder`. A subclass declares its head and its state."""

    scored_output = "logits"  # the key of the model's output that predicts
    state_paths: tuple[str, ...] = ()  # attributes to checkpoint. A path may start with a hook's name
    method = Method()  # the `Method` that `train_step` calls, if there is one

    it, best_it, best_eval_acc = map(_alias_progress, ("step", "best_step", "best_accuracy"))

    def __init__(self, args: Namespace, net_builder: NetBuilder, tb_log: Any = None, logger: Any = None) -> None:
        self.settings = arguments.parse_args(args, get_registered_name(type(self), args))
        self.entry = METHODS[self.settings.method.name]
        self.hardware, self.progress, self.logger = builder.select_hardware(self.settings), Progress(), logger
        self.adapter, self.epoch, self.default_loaders = AlgorithmAdapter(self), 0, dict[str, Any]()
        self.net: Any = None
        self.source: Any = None  # a `UsbDataSource`, once there is data
        self.used_data: DatasetInfo | None = None
        with warnings.catch_warnings():  # USB creates a loss scaler for CUDA, wherever it runs
            warnings.filterwarnings("ignore", message=".*GradScaler")
            args = arguments.build_args(self.settings, **vars(args))
            args.gpu = self.hardware.device  # where USB's algorithms send their tensors
            super().__init__(args, net_builder=net_builder, tb_log=tb_log, logger=logger)
        self.loss_scaler, self.use_amp = self.hardware.build_loss_scaler(), self.hardware.precision == "fp16"
        # USB's hooks write where the rank is a multiple of `ngpus_per_node`.
        self.rank, self.world_size, self.ngpus_per_node = get_rank(), get_world_size(), get_world_size()
        if self.dataset_dict:
            self.use_data()

    # For subclasses

    def add_heads(self, net: nn.Module) -> nn.Module:
        raise NotImplementedError

    def get_linear_heads(self, model: Any) -> dict[str, nn.Module | None]:
        """The outputs of `model` that are the net's (None), or those of a linear head on its features."""
        raise NotImplementedError

    def use_data(self) -> None:
        """Builds what depends on the data. It is called again if a caller provides other data."""
        self.used_data = self.source.info
        hook: Any = self.hooks_dict.get("MaskingHook")
        if hasattr(hook, "selected_label"):  # FlexMatch's, with an entry for each unlabeled image
            hook.__init__(len(self.source.info.is_unlabeled), self.num_classes, hook.thresh_warmup)

    def begin_epoch(self, steps: range) -> None:
        """`TrainingLoop` calls it just before the hooks' `before_train_epoch`, with the epoch's `steps`."""

    def restore_state(self, saved: Checkpoint) -> None:
        """The inverse of `get_save_dict`."""
        for path, value in saved.get("rival", {}).items():
            attributes, name = self._resolve_path(path)
            is_on_host = path.startswith(("PseudoLabelingHook", "MaskingHook"))  # where USB keeps these
            attributes[name] = value.to(self.gpu) if isinstance(value, Tensor) and not is_on_host else value

    def results(self) -> dict[str, Any]:
        """Further keys of results.json."""
        return self.method.results()

    # What AlgorithmBase builds

    def set_dataset(self) -> dict[str, Any] | None:
        """None if a caller will provide data loaders."""
        data, read = self.settings.data, getattr(self.args, "usb_acr_reader", None)
        if data.dataset == IN_MEMORY_DATASET and read is None and data.num_classes is not None:
            return None
        self.source = source = datasets.load_datasets(self.settings, read)
        self.num_classes = self.args.num_classes = len(source.info.classes)
        self.args.lb_dest_len, self.args.ulb_dest_len = len(source.info.labels), len(source.info.is_unlabeled)
        return dict(source.datasets)

    def set_data_loader(self) -> dict[str, Any] | None:
        if self.dataset_dict is None:
            return None
        self.source = datasets.replace_datasets(self.settings, self.dataset_dict, self.source)
        self.batch_loader = self.source.build_loader(self.settings, self.hardware, lambda: self.net)
        self.default_loaders = loaders.build_loader_dict(self.batch_loader, self.dataset_dict, self.num_train_iter)
        return dict(self.default_loaders)

    def set_model(self) -> nn.Module:
        torch.manual_seed(self.settings.run.seed)
        self.net = builder.build_net(self.settings, self.num_classes, self.net_builder)
        self.initial_layers = describe_layers(self.net)
        return builder.move_to_device(self.add_heads(self.net), self.settings, self.hardware)

    def set_ema_model(self) -> nn.Module:
        return copy_for_ema(self.model)

    def set_optimizer(self) -> tuple[Optimizer, CosineSchedule]:
        """USB's would give an imbalanced algorithm a constant learning rate."""
        return build_optimizer(self.model, self.net or self.model, self.settings.optim, self.hardware)

    def set_hooks(self) -> None:
        super().set_hooks()
        hooks.replace_stock_hooks(self)

    # What USB's loop and its hooks call

    def train(self) -> None:
        """Starts or resumes the run in its directory, on `TrainingLoop`."""
        text_logger = TextLogger(self.logger)
        self.print_fn = text_logger.logger.info
        with loaders.patch_strong_views(self):
            self.adapter.build_loop(text_logger).fit()
        self.results_dict = {"eval/best_acc": self.best_eval_acc, "eval/best_it": self.best_it}

    def process_batch(self, input_args: Any = None, **batch: Any) -> dict[str, Any]:
        """USB's needs CUDA, and passes nothing to a `train_step(*args, **kwargs)`."""
        self.batch_indices = {key: batch[key].to(self.gpu) for key in ("idx_lb", "idx_ulb") if key in batch}
        if "x_ulb_s" in batch:  # a caller's loader may have only one strong view
            batch = dict.fromkeys(["x_ulb_s_0", "x_ulb_s_1"], batch["x_ulb_s"]) | batch
        inputs = {key: value for key, value in batch.items() if key in (input_args or self.input_keys)}
        return batches.move_batch(inputs, self.gpu)

    def evaluate(self, eval_dest: str = "eval", out_key: str = "logits", return_logits: bool = False) -> Any:
        """Returns the EMA model's metrics. As in USB, each process evaluates alone, on all the images.

        Args:
            eval_dest: The key in `loader_dict`, and the prefix of the returned keys, as in `eval/top-1-acc`.
            out_key: The model's output to evaluate. `logits` stands for the one that predicts.
            return_logits: Whether to add the logits [N, C], as in `eval/logits`.
        """
        key = self.scored_output if out_key == "logits" else out_key
        pairs = batches.iter_labeled_pairs(self.loader_dict[eval_dest], self.gpu)
        metrics = evaluate_model(unwrap_model(self.ema_model), self.hardware, pairs, key, is_sharded=False)
        self.adapter.eval_losses[key] = metrics.loss
        logits = {f"{eval_dest}/logits": metrics.logits.numpy()} if return_logits else {}
        return metrics.to_log_dict(eval_dest) | logits

    def get_save_dict(self) -> Checkpoint:
        """The state at the declared paths. USB's algorithms save only some of it, and load it onto CUDA."""
        paths = *self.state_paths, *BASE_STATE_PATHS.get(self.algorithm, ())
        resolved = zip(paths, map(self._resolve_path, paths), strict=True)
        state = {path: attributes[name] for path, (attributes, name) in resolved if name in attributes}
        return AlgorithmBase.get_save_dict(self) | {"rival": state, "has_own_net": self._has_custom_net}

    def save_model(self, save_name: str, save_path: str) -> None:
        """USB calls this in one process only, so it uses no collective operation."""
        if get_rank() == 0:
            self.adapter.select_output(getattr(self, "log_dict", {}))
            checkpoint = self.adapter.get_state().state_dict(gather=lambda value: [value])
            Path(save_path).mkdir(parents=True, exist_ok=True)
            save_checkpoint(checkpoint, Path(save_path, save_name))

    def load_model(self, load_path: str) -> Checkpoint:
        return self.adapter.load_checkpoint(Path(load_path))

    @cached_property
    def input_keys(self) -> set[str]:
        """The parameters of `train_step`. One with `**kwargs` also has those of the one that it overrides."""
        names: set[str] = set()
        for step in (vars(each)["train_step"] for each in type(self).__mro__ if "train_step" in vars(each)):
            names |= (parameters := signature(step).parameters).keys()
            if all(each.kind is not Parameter.VAR_KEYWORD for each in parameters.values()):
                break
        return names

    @cached_property
    def _has_custom_net(self) -> bool:
        """Whether the caller's builder made another net than the one that `net` names."""
        if self.net is None or (entry := NETS.get(self.settings.net.name)) is None:
            return False
        named, provided = entry.builder(self.settings), self.net_builder
        if getattr(named, "func", named) is getattr(provided, "func", provided):  # timm's are partial functions
            return False
        with torch.random.fork_rng(devices=[]):
            net = builder.build_net(self.settings, self.num_classes, weights=False)
        return describe_layers(net) != self.initial_layers

    def _resolve_path(self, path: str) -> tuple[dict[str, Any], str]:
        *parents, name = path.split(".")
        owner: Any = self
        for parent in parents:
            owner = self.hooks_dict.get(parent) or getattr(owner, parent)
        return vars(owner), name
