"""The interface between the training loop and a method: a model, a step, and state."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from usb_acr.training.metrics import ClassificationMetrics

Batch = dict[str, Tensor]  # `Method.step` lists the keys
Forward = Callable[[Tensor], dict[str, Tensor]]
LogDict = dict[str, Any]  # scalars, as numbers or as tensors on the device


class Step(NamedTuple):
    """The result of `Method.step`.

    Args:
        loss: The scalar to minimize.
        metrics: Scalars to log, as numbers or tensors, under keys such as `train/unsup_loss`.
        pseudo_labels: [U], with -1 where an image was masked out. Only reports read them.
        details: Anything for code that builds on the step. The training loop does not read it.

    Example:
        >>> Step(loss, {"train/unsup_loss": consistency})
    """

    loss: Tensor
    metrics: LogDict
    pseudo_labels: Tensor | None = None
    details: Mapping[str, Any] = {}


class Method:
    """The base class of a method. A subclass sets `model` and implements `step`.

    Attributes:
        scored_output: The key of the model's output that predicts.
        uses_unlabeled: Whether it trains on the unlabeled images.
        ema_restart: The step at which the EMA discards its history, if a new stage begins.

    Example:
        >>> class Supervised(Method):
        ...     def __init__(self, net, settings, dataset_info, device):
        ...         self.model = net
        ...
        ...     def step(self, forward, batch):
        ...         return Step(cross_entropy(forward(batch["x_lb"])["logits"], batch["y_lb"]), {})
    """

    model: nn.Module
    scored_output = "logits"
    uses_unlabeled = True
    ema_restart = 0

    def before_training(self, loader: Any) -> None:
        """Does any slow work with the data `loader` before the first step, after any checkpoint is loaded."""

    def step(self, forward: Forward, batch: Batch) -> Step:
        """Computes the loss of B labeled and U unlabeled images.

        Args:
            forward: Runs the model, in the run's precision and under DDP, from images to its named outputs.
            batch: `x_lb` [B, 3, H, W]; `y_lb` and `idx_lb` [B]; `idx_ulb` [U]; `x_ulb_w` [U, 3, H, W], and
                likewise `x_ulb_s` or, with two strong views, `x_ulb_s_0` and `x_ulb_s_1`.
        """
        raise NotImplementedError

    def scored_layers(self) -> tuple[nn.Module, nn.Module | None] | None:
        """The net within the model, and the linear head on its features that predicts: None for the net's.

        With these a checkpoint predicts without the method's code. None means that no such pair exists.
        """
        return self.model, None

    def before_evaluation(self, ema_model: nn.Module) -> None:
        """Updates whatever `ema_model` does not learn by gradient steps."""

    def evaluate(self, compute_metrics: Callable[[str], ClassificationMetrics]) -> dict[str, float]:
        """The values to log. `compute_metrics` evaluates one output of the EMA model on the evaluation set."""
        return compute_metrics(self.scored_output).to_log_dict("eval")

    def get_internal_metrics(self) -> ClassificationMetrics | None:
        """An estimate from the training data. It calibrates the model, and replaces a missing evaluation set."""
        return None

    def estimate_prior(self, predict: Callable[..., list[Tensor]], temperature: float | None) -> dict[str, Any]:
        """`unlabeled_prior` of results.json. `predict(*keys)` gives the unlabeled logits, then those outputs.

        `temperature` is the divisor that calibrates the logits, if there is one.
        """
        (logits,) = predict()
        counts = logits.argmax(1).bincount(minlength=logits.shape[1])
        return {"unlabeled_prior": (counts.double() / len(logits)).tolist()}

    def state_dict(self) -> dict[str, Any]:
        """Further keys of the checkpoint. They may hold tensors, numbers, text and containers."""
        return {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores what `state_dict` returned. `saved` is the whole checkpoint."""

    def results(self) -> dict[str, Any]:
        """Further keys of results.json."""
        return {}
