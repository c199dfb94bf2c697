"""The arguments of each command."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from usb_acr import __version__
from usb_acr.cli import commands
from usb_acr.settings.config_files import DEFAULT_CONFIG, SHIPPED_CONFIGS
from usb_acr.settings.flags import SettingFlags
from usb_acr.settings.registry import METHODS
from usb_acr.settings.sections import LOGIT_ADJUSTMENT_SUFFIX


def build_plugin_parser() -> ArgumentParser:
    parser = ArgumentParser("usb-acr", add_help=False, allow_abbrev=False)
    text = "Python code that registers a method, a dataset or a net. May be repeated."
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE_OR_MODULE", help=text)
    return parser


def build_parser(flags: SettingFlags) -> ArgumentParser:
    parser = ArgumentParser("usb-acr", description="Train image classifiers from few, long-tailed labels.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_training_commands(subparsers, flags)
    _add_model_commands(subparsers)

    report = _add_command(subparsers, "report", commands.run_report, "plot runs on one HTML page")
    report.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="A run directory, or a parent of some.")
    report.add_argument("--out", type=Path, default="report.html", help="Default: report.html.")

    label = _add_command(subparsers, "label", commands.run_label, "add annotations to DATA_DIR/labels.csv")
    label.add_argument("directory", type=Path, metavar="DATA_DIR")
    label.add_argument("file", type=Path, metavar="ANSWERS.csv", help="A table with the columns path and label.")
    text = "A new class that looks like a typo. May be repeated."
    label.add_argument("--new", action="append", default=[], metavar="CLASS", help=text)
    label.add_argument("--random", action="store_true", help="The images are a random sample: evaluate on them.")
    return parser


def _add_command(subparsers: Any, name: str, command: Any, summary: str, **options: Any) -> ArgumentParser:
    options.setdefault("description", f"{summary[0].upper()}{summary[1:]}.")
    parser = subparsers.add_parser(name, help=summary, parents=[build_plugin_parser()], **options)
    parser.set_defaults(command=command)
    return parser


def _add_training_commands(subparsers: Any, flags: SettingFlags) -> None:
    train = _add_command(subparsers, "train", commands.run_train, "start or resume a run", allow_abbrev=False)
    train.usage = "usb-acr train [--c CONFIG] [--KEY VALUE ...]"
    train.description = "Start or resume a run. A flag overrides the config, which overrides the defaults below."
    text = f"A file, or {', '.join(SHIPPED_CONFIGS)}."
    train.add_argument("--c", "--config", default=DEFAULT_CONFIG, metavar="CONFIG", help=text)
    flags.add_arguments(train)

    summary = "train several methods under equal conditions, and tabulate them"
    grid = _add_command(subparsers, "compare", commands.run_compare, summary, allow_abbrev=False)
    grid.usage = "usb-acr compare --c CONFIG [--c CONFIG ...] --methods A,B [--seeds 0,1] [--KEY X[,Y] ...]"
    grid.description = (
        "Train methods × configs × seeds. Any setting of `usb-acr train` may follow; one with several values "
        "is a further axis. Finished runs are skipped, and unfinished ones resume."
    )
    grid.add_argument("--c", "--config", action="append", required=True, metavar="CONFIG", help="As for train.")
    text = f"Of {', '.join(METHODS.entries)}, or a plugin's. Add {LOGIT_ADJUSTMENT_SUFFIX} for logit adjustment."
    grid.add_argument("--methods", required=True, help=text)
    grid.add_argument("--seeds", dest="seed", default=SUPPRESS, metavar="A,B", help="Default: the config's.")
    grid.add_argument("--jobs", type=int, default=0, help="Concurrent runs. Default: one for each GPU, or one.")
    flags.add_arguments(grid, show_help=False)


def _add_model_commands(subparsers: Any) -> None:
    predict = _add_command(subparsers, "predict", commands.run_predict, "classify images into a CSV file")
    evaluate = _add_command(subparsers, "eval", commands.run_eval, "evaluate a run")
    export = _add_command(subparsers, "export", commands.run_export, "write ONNX, and weights for USB's eval.py")
    review = _add_command(subparsers, "review", commands.run_review, "list the images to annotate or check")
    retrain = _add_command(subparsers, "retrain", commands.run_retrain, "train the next round on the new labels")
    for parser in predict, evaluate, export, review, retrain:
        parser.add_argument("run", metavar="RUN", help="A run directory, or a checkpoint in one.")
    predict.add_argument("images", nargs="+", metavar="IMAGE_OR_DIRECTORY")
    predict.add_argument("--out", type=Path, help="Default: predictions.csv, unless that exists.")
    evaluate.add_argument("--data", metavar="PATH", help="Class directories, or a table. Default: the run's.")
    export.add_argument("--out", type=Path, default="model.onnx", help="Default: model.onnx.")
    review.add_argument("--count", type=int, default=20, help="Images to label next. Default: 20.")
    review.add_argument("--out", type=Path, default="review.html", help="HTML or CSV. Default: review.html.")
    for parser in evaluate, review, retrain:
        parser.add_argument("--data_dir", metavar="DIRECTORY", help="Where the run's data has moved.")
    for parser in predict, evaluate, review, retrain:
        default = None if parser is retrain else "auto"
        parser.add_argument("--device", default=default, choices=["auto", "cpu", "cuda", "mps"])
        parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], help="Default: the run's.")
    for parser in predict, evaluate:
        parser.add_argument("--skip_unreadable", action="store_true", help="Continue without unreadable images.")
