"""The entry point for using a trained run."""

import os
from pathlib import Path
from typing import Any

from usb_acr.console import print_notice
from usb_acr.inference.predictor import Predictor
from usb_acr.training.checkpoint import load_checkpoint
from usb_acr.training.hardware import Hardware
from usb_acr.training.run_directory import RunDirectory


class Model(Predictor):
    """A trained classifier. `load`, which has an example, constructs it. `classes` holds the class names.

    Example:
        >>> usb_acr.load("saved_models/acr_digits").classes
    """

    def evaluate(self, data: Any = None, skip_unreadable: bool = False, data_dir: Any = None) -> dict[str, Any]:
        """Computes the metrics of results.json, under the same keys.

        Args:
            data: Labeled images: class directories, a table, `(images, labels)` or a dataset of
                `(image, label)`. None: what the run was evaluated on.
            skip_unreadable: Leave out the images that cannot be read.
            data_dir: The new location of the run's data, if it has moved.

        Raises:
            UserError: The images are missing or unreadable, or have a class that the model lacks.

        Example:
            >>> model.evaluate("my_images/test")["balanced_accuracy"]
        """
        if data is None and not self.settings.data.is_custom:
            metrics = self.evaluate_benchmark(data_dir)
        else:
            from usb_acr.labeling.evaluation import evaluate_images

            metrics = evaluate_images(self, data, skip_unreadable, data_dir)
        return {"classes": self.classes, **metrics.to_results(self.metadata["labeled_counts"])}

    def suggest(self, count: int = 20, data_dir: Any = None) -> list[Any]:
        """Selects the unlabeled images whose labels would help most, the most informative first.

        Each item has `path`, relative to the data directory; `guess`, the predicted class; and `confidence`.

        Args:
            count: The number of images, at most 1,000.
            data_dir: The data directory, if it has moved or the run had none.

        Raises:
            UserError: There is no data directory, or `count` is out of range.

        Example:
            >>> [each.path for each in model.suggest(5)]
        """
        from usb_acr.labeling.review.lists import Review

        return Review(self, data_dir).suggest_images(count)


def load(run: str | os.PathLike[str], device: str = "auto", precision: str | None = None) -> Model:
    """Loads a run's EMA model. It downloads nothing.

    Args:
        run: A `Run`, a run directory, whose last checkpoint is used, or a checkpoint file.
        device: `auto`, `cpu`, `cuda` or `mps`.
        precision: `auto`, `fp32`, `bf16` or `fp16`. None: fp32 if the run used it, else `auto`.

    Raises:
        UserError: The checkpoint is missing or corrupt, or needs a plugin that is not imported.

    Example:
        >>> model = usb_acr.load("saved_models/acr_digits")
    """
    path = Path(run).expanduser()
    saved = load_checkpoint(path := RunDirectory(path).latest_checkpoint if path.is_dir() else path)
    hardware = Hardware.from_names(device, precision or ("fp32" if saved["precision"] == "fp32" else "auto"))
    hardware.activate()
    model = Model(saved, hardware, path)
    if saved["it"] < model.settings.optim.steps and not RunDirectory(path.parent).results_file.exists():
        print_notice(
            f"This run is unfinished: its model is from step {saved['it']} of {model.settings.optim.steps}. "
            "Run the command that trains it again to finish it."
        )
    return model
