"""What each command does. Each imports what it needs, so that --help does not wait for torch."""

import sys
from argparse import Namespace
from pathlib import Path

import usb_acr
from usb_acr.errors import UserError
from usb_acr.inference.prediction import Prediction
from usb_acr.io.atomic import check_output_path, is_stream
from usb_acr.io.spreadsheet import write_csv


def run_train(arguments: Namespace) -> None:
    usb_acr.train(arguments.c, **arguments.overrides)


def run_compare(arguments: Namespace) -> None:
    from usb_acr.experiments.plan import plan_runs

    if arguments.jobs < 0:
        raise UserError(f"--jobs cannot be {arguments.jobs}. Give the number of concurrent runs.")
    directory, runs = plan_runs(arguments.c, arguments.methods, arguments.overrides)
    from usb_acr.experiments.compare import run_comparison

    if status := run_comparison(directory, runs, arguments.jobs):
        sys.exit(status)


def run_report(arguments: Namespace) -> None:
    from usb_acr.report import page, records

    check_output_path(arguments.out, page.MARKER)
    page.write_page(records.find_records(arguments.runs), arguments.out)
    print(f"Wrote {arguments.out}")


def run_predict(arguments: Namespace) -> None:
    if (path := arguments.out or Path("predictions.csv")).exists() and not arguments.out:  # it may hold edits
        raise UserError(f"{path} exists. Give --out, with that name to replace it or another.")
    check_output_path(path, ",".join(Prediction._fields))
    model = usb_acr.load(arguments.run, arguments.device, arguments.precision)
    rows = ((*each, each.unknown) for each in model.stream(arguments.images, arguments.skip_unreadable))
    count = write_csv([*Prediction._fields, "unknown"], rows, path)
    print(f"Wrote {count} predictions to {path}", file=sys.stderr if is_stream(path) else None)


def run_eval(arguments: Namespace) -> None:
    from usb_acr.report.summary import format_metrics

    model = usb_acr.load(arguments.run, arguments.device, arguments.precision)
    print(format_metrics(model.evaluate(arguments.data, arguments.skip_unreadable, arguments.data_dir)))


def run_export(arguments: Namespace) -> None:
    from usb_acr.inference.export import export_model

    for path in export_model(usb_acr.load(arguments.run, "cpu", "fp32"), arguments.out):
        print(f"Wrote {path}")


def run_review(arguments: Namespace) -> None:
    from usb_acr.labeling.commands import write_review

    options = arguments.run, arguments.device, arguments.precision
    write_review(lambda: usb_acr.load(*options), arguments.out, arguments.count, arguments.data_dir)


def run_label(arguments: Namespace) -> None:
    from usb_acr.labeling.commands import add_labels

    add_labels(arguments.directory, arguments.file, arguments.new, arguments.random)


def run_retrain(arguments: Namespace) -> None:
    usb_acr.retrain(arguments.run, **{key: value for key, value in arguments.overrides.items() if value})
