"""Replacements for the three names of USB's tutorials, whose originals cannot train ACR."""

from argparse import Namespace
from logging import Logger
from typing import Any

import torch
from torch.utils.data import DataLoader

from usb_acr.errors import UserError
from usb_acr.settings.config_files import Config
from usb_acr.settings.registry import NetBuilder
from usb_acr.settings.resolve import merge_overrides
from usb_acr.training.distributed import unwrap_model
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.usb.startup import import_semilearn

import_semilearn()

from usb_acr.usb import arguments, batches, datasets, factory, loaders  # noqa: E402

UNIFORM_SAMPLERS = {"DistributedSampler", "ImageNetDistributedSampler", "SeededSampler"}
UNIFORM_SAMPLERS |= {"RandomSampler", "SequentialSampler"}


def get_config(config: Config) -> Namespace:
    """Validates settings, and returns them as the `args` of USB's functions, mutable until `get_algorithm`.

    Args:
        config: A mapping of settings, a YAML file or a shipped config's name. As in USB's tutorials, a
            dataset name that USB does not know stands for the data loaders that `Trainer.fit` gets.

    Raises:
        UserError: A setting is unknown or invalid.

    Example:
        >>> args = get_config({"algorithm": "fixmatch", "imb_algorithm": "acr", "dataset": "digits"})
    """
    return arguments.LazyArgs(arguments.build_tutorial_settings(merge_overrides(config, {})))


def get_algorithm(
    args: Namespace, net_builder: NetBuilder | None = None, tb_log: Any = None, logger: Logger | None = None
) -> Any:
    """Builds the USB algorithm that `args` name. Unlike USB's function, it reads `imb_algorithm`.

    Args:
        args: The result of `get_config`.
        net_builder: The result of USB's `get_net_builder`. None: the net that `args.net` names.
        tb_log: USB's `TBLog`, or None.
        logger: A logger that replaces log.txt, or None.

    Raises:
        UserError: A setting or the data is invalid.

    Example:
        >>> algorithm = get_algorithm(get_config("acr_digits"))
    """
    return factory.build_algorithm(args, net_builder, tb_log, logger)


class Trainer:
    """Trains and uses an algorithm, like USB's class of this name, but on any device.

    Args:
        config: The result of `get_config`.
        algorithm: The result of `get_algorithm`.
        verbose: Unused. USB's class takes it.

    Example:
        >>> trainer = Trainer(config, get_algorithm(config))
        >>> trainer.fit(lb_loader, ulb_loader, eval_loader)
        >>> labels, probabilities = trainer.predict(eval_loader)
        >>> trainer.evaluate(eval_loader)["acc"]
    """

    def __init__(self, config: Namespace, algorithm: Any, verbose: int = 0) -> None:
        self.config, self.algorithm = config, algorithm

    def fit(self, train_lb_loader: Any = None, train_ulb_loader: Any = None, eval_loader: Any = None) -> None:
        """Trains on the loaders' datasets and transforms, in a seeded order, or on the config's dataset.

        Args:
            train_lb_loader: A `DataLoader` of a labeled `BasicDataset`, with `batch_size` images in a batch.
            train_ulb_loader: One of an unlabeled dataset with a strong transform, with `uratio` times as many.
            eval_loader: One of the evaluation set.

        Raises:
            UserError: Only some loaders are given, or one has another dataset type, batch size or sampler.
        """
        provided = [each for each in (train_lb_loader, train_ulb_loader, eval_loader) if each is not None]
        if len(provided) not in (0, 3):
            raise UserError("Give fit all three loaders, or none to train on the config's dataset.")
        if provided:
            self._set_loaders(provided)
        self.algorithm.train()

    def predict(self, data_loader: DataLoader, use_ema_model: bool = True, return_gt: bool = False) -> Any:
        """Returns arrays of the predicted labels [N] and the probabilities [N, C], with each image once.

        Args:
            data_loader: Batches with `x_lb`. With USB's sampler, the images come in the dataset's order.
            use_ema_model: Whether to use the EMA weights.
            return_gt: Whether to also return the true labels [N].

        Raises:
            UserError: The net cannot take the loader's images.
        """
        logits, labels = self._compute_logits(data_loader, use_ema_model, return_gt)
        predicted = logits.argmax(1).numpy(), logits.softmax(1).numpy()
        return (*predicted, torch.cat(labels).numpy()) if return_gt else predicted

    def evaluate(self, data_loader: DataLoader, use_ema_model: bool = True) -> dict[str, float]:
        """Returns `acc` and the macro `precision`, `recall` and `f1`.

        It takes `data_loader` and `use_ema_model`, and raises, as `predict` does. Batches also need `y_lb`.
        """
        logits, labels = self._compute_logits(data_loader, use_ema_model, with_labels=True)
        values = ClassificationMetrics(logits, torch.cat(labels).long()).to_log_dict("eval")
        names = {"acc": "top-1-acc", "precision": "precision", "recall": "recall", "f1": "F1"}
        return {name: values[f"eval/{key}"] for name, key in names.items()}

    def _set_loaders(self, provided: list[Any]) -> None:
        algorithm, settings = self.algorithm, self.algorithm.settings
        by_key: Any = {key: getattr(x, "dataset", None) for key, x in zip(loaders.LOADER_KEYS, provided, strict=True)}
        if not all(isinstance(dataset, datasets.BasicDataset) for dataset in by_key.values()):
            raise UserError("fit takes loaders of USB's BasicDataset. For other datasets, use usb_acr.train.")
        if sampler := min({type(loader.sampler).__name__ for loader in provided} - UNIFORM_SAMPLERS, default=None):
            raise UserError(
                f"fit samples whole datasets, and would ignore your {sampler}. Build a dataset of the intended "
                "images, or set algorithm.loader_dict and call algorithm.train()."
            )
        if not by_key["train_ulb"].is_ulb or by_key["train_ulb"].strong_transform is None:
            raise UserError("Build the unlabeled dataset with is_ulb=True and a strong_transform.")
        expected = [settings.optim.batch_size, settings.optim.batch_size * settings.optim.uratio]
        if (sizes := [each.batch_size for each in provided[:2]]) != expected:
            raise UserError(f"The loaders' batch sizes are {sizes}. Set batch_size and uratio to match.")
        algorithm.source = datasets.replace_datasets(settings, by_key, algorithm.source).hide_labels(settings)
        algorithm.dataset_dict = dict(algorithm.source.datasets)
        algorithm.loader_dict = algorithm.set_data_loader()

    def _compute_logits(self, loader: DataLoader, use_ema: bool, with_labels: bool) -> tuple[torch.Tensor, Any]:
        algorithm, logits, labels = self.algorithm, list[torch.Tensor](), list[torch.Tensor]()
        model = unwrap_model(algorithm.ema_model if use_ema else algorithm.model).eval()
        try:
            for batch in batches.iter_once(loader):
                images = batches.move_batch(batch, algorithm.gpu)["x_lb"]
                if not logits:
                    batches.check_input_shape(model, images[0], algorithm.settings.net.name, algorithm.gpu)
                outputs = algorithm.hardware.run_inference(model, images)
                logits.append(outputs[algorithm.adapter.scored_output].float().cpu())
                labels += [batch["y_lb"]] if with_labels else []
        finally:
            algorithm.model.train()
        return torch.cat(logits), labels
