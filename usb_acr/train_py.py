"""What the patch in patches/ calls at the top of USB's train.py."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import yaml

from usb_acr.cli.entry import exit_on_user_error, main
from usb_acr.cli.parser import build_plugin_parser
from usb_acr.errors import UserError
from usb_acr.settings.config_files import find_config, read_config
from usb_acr.settings.registry import METHODS


def take_over_if_acr() -> None:
    """Runs this package's methods or a plugin as `usb-acr train` would, and exits. Otherwise it returns."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, parents=[build_plugin_parser()])
    parser.add_argument("--c")
    parser.add_argument("--imb_algorithm", "-imb_alg")
    parser.add_argument("--save_dir", default="saved_models")
    parser.add_argument("--save_name", "-sn", default="fixmatch")
    flags = vars(parser.parse_known_args()[0])
    with exit_on_user_error():
        config = _read_loosely(find_config(flags["c"])) if flags["c"] else {}
        names = [name for name, entry in METHODS.entries.items() if entry.build]
        # Any key will do, so that a misspelled one is rejected and does not train plain FixMatch.
        if flags.pop("plugin") or any(
            "alg" in str(key) and str(value).lower() in names for key, value in [*flags.items(), *config.items()]
        ):
            main(["train", *sys.argv[1:]])
            sys.exit(0)
        usb_values = flags | config  # for USB, the file overrides the flags
        _protect_runs(Path(str(usb_values["save_dir"]), str(usb_values["save_name"] or "")))


def _read_loosely(path: Path) -> dict[str, Any]:
    """USB's configs may hold what this package rejects, such as lists."""
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        config = None
    return config if isinstance(config, dict) else read_config(path).values  # which raises a clear error


def _protect_runs(save_path: Path) -> None:
    """USB would delete `save_path`, or overwrite its checkpoints."""
    from usb_acr.training.run_directory import RunDirectory

    for config in save_path.rglob("config.yaml"):
        if RunDirectory(config.parent).has_run():
            raise UserError(
                f"{config.parent} holds an ACR run, which this run of USB's would destroy. "
                "Give one of them another save_name."
            )
