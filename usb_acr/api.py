"""The entry points for training. They import torch only once the settings are valid."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from usb_acr.errors import UserError
from usb_acr.settings.config_files import DEFAULT_CONFIG, Config
from usb_acr.settings.resolve import resolve_settings
from usb_acr.settings.sections import IN_MEMORY_DATASET


@dataclass(frozen=True)
class Run:
    """A run that `train` or `retrain` returns. It can be passed wherever a path is expected.

    Attributes:
        path: The run directory.
        results: The content of results.json, or None if `max_minutes` stopped the run early.

    Example:
        >>> model = usb_acr.load(usb_acr.train("acr_digits"))
    """

    path: Path
    results: dict[str, Any] | None

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    config: Config | None = None, *, labeled: Any = None, unlabeled: Any = None, val: Any = None, **overrides: Any
) -> Run:
    """Starts or resumes a run, as `usb-acr train` does.

    Args:
        config: A YAML file, the name of a shipped config, or a mapping of settings. By default `acr_digits`,
            or with `labeled` `acr_folder`.
        labeled: Images that replace the config's dataset: `(images, labels)`, a dataset of `(image, label)`,
            or a directory of class directories. Images take any form that `Model.predict` accepts.
        unlabeled: The unlabeled images, in any such form.
        val: The evaluation set, in the form of `labeled`.
        **overrides: Settings, which take precedence over the config's.

    Raises:
        UserError: A setting or the data is invalid, or the run directory holds another run.

    Example:
        >>> run = usb_acr.train("acr_digits", num_train_iter=50, save_name="first")
        >>> run.results["accuracy"]
    """
    if labeled is not None:
        overrides = {"num_classes": None, **overrides, "dataset": IN_MEMORY_DATASET}
    elif unlabeled is not None or val is not None:
        raise UserError("unlabeled and val require labeled. Give that too.")
    default = DEFAULT_CONFIG if labeled is None else "acr_folder"
    settings, read = resolve_settings(default if config is None else config, overrides), None

    from usb_acr.launch import launch_run

    if labeled is not None:
        from usb_acr.labeling.dataset import build_reader

        read = build_reader(labeled, unlabeled, val)
    launch_run(settings, read)
    return _read_run(settings.run.directory)


def retrain(run: str | os.PathLike[str], **overrides: Any) -> Run:
    """Trains the next round of a run on a data directory: its settings, on the current labels.

    Rounds are siblings: NAME, NAME_round2 and so on. If nothing has changed since the last one, that one is
    resumed, or left as it is.

    Args:
        run: A `Run` or the directory of any earlier round.
        **overrides: Settings, which take precedence over the run's.

    Raises:
        UserError: `run` is not a run on a data directory, or the data is invalid.

    Example:
        >>> usb_acr.retrain("saved_models/acr_folder").path.name
        'acr_folder_round2'
    """
    from usb_acr.labeling.rounds import train_next_round

    return _read_run(train_next_round(run, overrides))


def _read_run(path: Path) -> Run:
    from usb_acr.training.run_directory import RunDirectory

    return Run(path, RunDirectory(path).read_results())
