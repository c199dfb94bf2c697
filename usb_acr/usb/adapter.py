"""The one adapter from a USB algorithm to the training loop: for ACR, its subclasses and the baselines."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from usb_acr.builder import build_batch_config, build_loop
from usb_acr.data.data_loader import BatchLoader
from usb_acr.data.registry import MISSING_DATA
from usb_acr.errors import UserError
from usb_acr.nets.build import describe_layers
from usb_acr.training.callbacks import TextLogger
from usb_acr.training.checkpoint import Checkpoint, load_checkpoint
from usb_acr.training.distributed import unwrap_model, wrap_model
from usb_acr.training.ema import EMA
from usb_acr.training.loop import TrainingLoop
from usb_acr.training.method import Batch, Forward, LogDict, Method, Step
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.training.optimizer import ParameterUpdater
from usb_acr.training.state import RunState
from usb_acr.usb.batches import check_input_shape
from usb_acr.usb.datasets import replace_datasets
from usb_acr.usb.hooks import HookCallback
from usb_acr.usb.loaders import LOADER_KEYS, LoaderDictAdapter
from usb_acr.usb.workarounds import redirect_cuda


class SwappingEMA(EMA):
    """With the three methods that USB's algorithms call on theirs."""

    def apply_shadow(self) -> None:
        """Swaps the model's parameters and the averages."""
        for parameter, average in zip(self.parameters, self.averages, strict=True):
            parameter.data, average.data = average.data, parameter.data

    restore = apply_shadow

    def load(self, average: nn.Module) -> None:
        """There is nothing to load: the averages are that model's parameters."""


class AlgorithmAdapter(Method):
    """Reads the attributes of an `AlgorithmMixin` lazily, as subclasses and callers replace them."""

    def __init__(self, algorithm: Any) -> None:
        self.algorithm = algorithm
        self.eval_losses: dict[str, float] = {}  # of each output's last evaluation
        self._selected_output: str | None = None
        self._state: RunState | None = None
        self._pending_checkpoint: Path | None = None  # one that was loaded before there was any data

    # The algorithm as a method

    @property
    def model(self) -> nn.Module:  # type: ignore[override]
        return unwrap_model(self.algorithm.model)

    @property
    def scored_output(self) -> str:  # type: ignore[override]
        return self._selected_output or self.algorithm.scored_output

    @property
    def uses_unlabeled(self) -> bool:  # type: ignore[override]
        return "x_ulb_w" in self.algorithm.input_keys

    def step(self, forward: Forward, batch: Batch) -> Step:
        """The algorithm calls its `model` itself, so `forward` is unused."""
        algorithm = self.algorithm
        with redirect_cuda(algorithm.gpu):
            algorithm.out_dict, values = algorithm.train_step(**algorithm.process_batch(**batch))
        return Step(algorithm.out_dict["loss"], values, algorithm.out_dict.get("pseudo_labels"))

    def scored_layers(self) -> tuple[nn.Module, nn.Module | None] | None:
        """None if a plugin may have changed the model in a way that its weights do not show."""
        algorithm = self.algorithm
        overrides_model = not algorithm.set_model.__module__.startswith("usb_acr.")
        if overrides_model or describe_layers(algorithm.net) != algorithm.initial_layers:
            return None
        head = algorithm.get_linear_heads(self.model).get(self.scored_output, self.model)
        return (algorithm.net, head) if head is None or type(head) is nn.Linear else None

    def before_training(self, loader: Any) -> None:
        self.algorithm.method.before_training(loader)

    def before_evaluation(self, ema_model: nn.Module) -> None:
        self.algorithm.method.before_evaluation(ema_model)

    def get_internal_metrics(self) -> ClassificationMetrics | None:
        return self.algorithm.method.get_internal_metrics()

    def estimate_prior(self, predict: Callable[..., list[Tensor]], temperature: float | None) -> dict[str, Any]:
        return self.algorithm.method.estimate_prior(predict, temperature)

    def results(self) -> dict[str, Any]:
        return self.algorithm.results()

    def evaluate(self, compute_metrics: Callable[[str], ClassificationMetrics]) -> dict[str, float]:
        with redirect_cuda(self.algorithm.gpu):
            self.select_output(values := self.algorithm.evaluate("eval"))
        return values

    def select_output(self, values: LogDict) -> None:
        """In USB, an override of `evaluate` selects the head. The output that it reports is the run's."""
        if outputs := [output for output, loss in self.eval_losses.items() if loss == values.get("eval/loss")]:
            self._selected_output = None if self.algorithm.scored_output in outputs else outputs[0]

    def state_dict(self) -> dict[str, Any]:
        return self.algorithm.get_save_dict()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        algorithm, output = self.algorithm, saved["scored_output"]
        algorithm.epoch = self.get_epoch(max(0, saved["it"] - 1))  # which has not ended yet
        algorithm.start_epoch = self.get_epoch(saved["it"])
        self._selected_output = None if output in ("logits", algorithm.scored_output) else output
        algorithm.restore_state(saved)

    # Its run

    def build_loop(self, logger: TextLogger | None = None) -> TrainingLoop:
        algorithm, state = self.algorithm, self.get_state()
        for key in "num_train_iter", "num_eval_iter", "num_log_iter":
            if getattr(algorithm, key) != state.settings.to_dict()[key]:
                raise UserError(f"{key} was changed on the algorithm. Set it in its args, before it is built.")
        if algorithm.model is self.model:
            algorithm.model = wrap_model(self.model)
        writer = getattr(algorithm.tb_log, "writer", None)
        loop = build_loop(state, self.get_loader(), logger, writer, model=algorithm.model, resume=self.resume)
        loop.callbacks.insert(0, HookCallback(self))
        return loop

    def get_state(self) -> RunState:
        """It is rebuilt if the algorithm's loaders now hold other data."""
        algorithm = self.algorithm
        if not algorithm.loader_dict:
            raise UserError(MISSING_DATA)
        datasets = {key: getattr(loader, "dataset", None) for key, loader in algorithm.loader_dict.items()}
        algorithm.source = replace_datasets(algorithm.settings, datasets, algorithm.source)
        if self._state is None or self._state.data is not algorithm.source.info:
            self._state = self._build_state()
            if path := self._pending_checkpoint:
                self._pending_checkpoint = None
                self.resume(path)
        return self._state

    def get_loader(self) -> BatchLoader:
        """The algorithm's, unless a caller has replaced an entry of its `loader_dict`."""
        algorithm, source = self.algorithm, self.algorithm.source
        if all(algorithm.default_loaders.get(key) is algorithm.loader_dict.get(key) for key in LOADER_KEYS):
            return algorithm.batch_loader
        config = build_batch_config(algorithm.settings)
        return LoaderDictAdapter(algorithm.loader_dict, source.datasets, source.info, config, algorithm.gpu)

    def resume(self, path: Path) -> None:
        with redirect_cuda(self.algorithm.gpu):
            self.algorithm.load_model(str(path))  # which a subclass may extend

    def load_checkpoint(self, path: Path) -> Checkpoint:
        if self.algorithm.loader_dict:
            return self.get_state().load(path)
        saved, self._pending_checkpoint = load_checkpoint(path), path  # the weights suffice to predict
        self.model.load_state_dict(saved["model"])
        unwrap_model(self.algorithm.ema_model).load_state_dict(saved["ema_model"])
        return saved

    def get_epoch(self, step: int) -> int:
        return step * self.algorithm.epochs // self.algorithm.num_train_iter

    def get_epoch_steps(self, epoch: int) -> range:
        steps, epochs = self.algorithm.num_train_iter, self.algorithm.epochs
        return range(math.ceil(epoch * steps / epochs), math.ceil((epoch + 1) * steps / epochs))

    def _build_state(self) -> RunState:
        algorithm, settings, info = self.algorithm, self.algorithm.settings, self.algorithm.source.info
        model, ema_model = self.model, unwrap_model(algorithm.ema_model).eval()
        for each in model, ema_model:
            algorithm.hardware.move_to_device(each)  # a subclass may have added layers
            vars(each)["module"] = each  # USB's code expects a wrapper
        if info.custom_transforms:
            if algorithm.it:
                raise UserError("The loaders hold other data than the run started with. Replace them earlier.")
            image = algorithm.source.datasets["train_lb"][0]["x_lb"]
            check_input_shape(ema_model, image, settings.net.name, algorithm.gpu)
        if info is not algorithm.used_data:
            algorithm.use_data()
        algorithm.ema = ema = SwappingEMA(model, ema_model, algorithm.ema_m)
        optimizer, scheduler = algorithm.optimizer, algorithm.scheduler
        updater = ParameterUpdater(optimizer, scheduler, ema, algorithm.clip_grad, algorithm.loss_scaler)
        return RunState(settings, algorithm.hardware, info, self, updater, algorithm.progress)
