"""Plots a run of the paper's config against published reference runs of ACR. docs/results.md has the command."""

from argparse import ArgumentParser
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from usb_acr.errors import UserError
from usb_acr.report.figures import STYLE
from usb_acr.report.records import RunRecord, find_records
from usb_acr.settings.resolve import resolve_settings

# Logged by Ma et al. (CPE, AAAI 2024) for their implementation of ACR, by step and for three seeds.
# The logs are in saved_models/classic_cv_imb/ of github.com/machengcheng2016/CPE-LTSSL.
REFERENCE_ACCURACY = {
    1024: (0.2216, 0.2393, 0.2193),
    2048: (0.4197, 0.4129, 0.4312),
    3072: (0.573, 0.5931, 0.599),
    4096: (0.6759, 0.687, 0.6862),
    5120: (0.7228, 0.7277, 0.7258),
    6144: (0.7428, 0.7419, 0.7446),
    7168: (0.7639, 0.7652, 0.7674),
    8192: (0.7746, 0.7778, 0.7744),
}
REFERENCE_TAU = {
    1024: (2.0, 2.0, 2.0),
    2048: (2.0, 2.0, 2.0),
    3072: (2.0, 2.0, 2.0),
    4096: (2.0, 2.0, 2.0),
    5120: (2.0, 2.0, 2.0),
    6144: (2.0, 2.0, 2.0),
    7168: (0.6667, 0.6667, 0.6667),
    8192: (1.3151, 1.308, 1.2789),
}
LAST_STEP = max(REFERENCE_ACCURACY)
CONFIG, SPLIT = "acr_cifar10", {"num_labels": 1500, "ulb_num_labels": 3000, "ulb_profile": "reversed"}


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.curve", description=__doc__)
    parser.add_argument("run", type=Path, help="The run directory. The run need not have finished.")
    parser.add_argument("--out", type=Path, default="curve.svg", help="An SVG file (default: curve.svg).")
    arguments = parser.parse_args(argv)
    if arguments.out.suffix.lower() != ".svg":
        parser.error(f"--out must end in .svg, and is {arguments.out}.")
    try:
        with matplotlib.rc_context(STYLE):
            figure = plot_curves(load_comparable_run(arguments.run))
            figure.savefig(arguments.out, metadata={"Creator": None, "Date": None})
    except (UserError, OSError) as error:
        parser.error(str(error))
    print(f"Saved {arguments.out}")


def load_comparable_run(directory: Path) -> RunRecord:
    """Rejects a run whose settings differ from CONFIG and SPLIT in more than `seed` and `num_eval_iter`."""
    run, *others = find_records([directory])
    if others:
        raise UserError(f"{directory} holds several runs. Give the directory of one.")
    actual = run.settings.get_immutable_values()
    overrides = SPLIT | {key: actual[key] for key in ("seed", "num_eval_iter")}
    expected = resolve_settings(CONFIG, overrides).get_immutable_values()
    if differing_keys := [key for key in expected if actual.get(key) != expected[key]]:
        flags = " ".join(f"--{key} {value}" for key, value in SPLIT.items())
        raise UserError(f"The run must use --c {CONFIG} {flags}. It differs in {', '.join(differing_keys)}.")
    if not any(step <= LAST_STEP for step in run.get_curve("eval/top-1-acc")):
        raise UserError(f"{directory} has no evaluation in its first {LAST_STEP:,} steps.")
    return run


def plot_curves(run: RunRecord) -> Figure:
    figure = Figure((7.6, 3.1), layout="constrained")
    accuracy_axes, tau_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    panels = (accuracy_axes, "eval/top-1-acc", REFERENCE_ACCURACY, "o"), (tau_axes, "train/tau", REFERENCE_TAU, "")
    for axes, key, reference, marker in panels:
        curve = {step: value for step, value in run.get_curve(key).items() if step <= LAST_STEP}
        axes.plot(list(reference), list(reference.values()), ".-", color="grey", linewidth=0.8)
        axes.plot(list(curve), list(curve.values()), marker=marker, markersize=4, color="C0")
        axes.set(xlabel="step", xlim=(0, 1.03 * LAST_STEP), xticks=range(0, LAST_STEP + 1, 2048))
    accuracy_axes.set_title("Test accuracy", loc="left")
    accuracy_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    accuracy_axes.grid(axis="y", alpha=0.3)
    legend_labels = "usb_acr, one seed", "ACR as run by Ma et al. (AAAI 2024), three seeds"
    lines = accuracy_axes.lines[-1], accuracy_axes.lines[0]
    figure.legend(lines, legend_labels, loc="outside lower center", ncols=2, frameon=False)
    tau_axes.set_title("τ, the strength of the logit adjustment", loc="left")
    tau_axes.set_ylim(bottom=0)
    return figure


if __name__ == "__main__":
    main()
