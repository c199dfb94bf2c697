"""Runs the benchmark, and prints one table. It needs no dataset and no network."""

import json
import os
import platform
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.cases import CORES, GPU_TESTS, ON_GPU, Case, list_groups

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run just the groups whose names hold one of these words")
    parser.add_argument("--gpu-tests", action="store_true", help="run the GPU tests first")
    parser.add_argument("--passes", type=int, default=2, help="over a group's rows, so that drift hits all alike")
    parser.add_argument(
        "--minutes", type=float, default=9 if ON_GPU else 60, help="skip the cases that remain after this time"
    )
    parser.add_argument("--usb", type=Path, help="a patched checkout of USB, to time its train.py too")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes

    failed = arguments.gpu_tests and not run_gpu_tests(seconds=30 * arguments.minutes)
    print(f"{describe_machine()}\n\n| group | case | median ms | range | ratio | warm-up s | note |\n{'|---' * 7}|")
    with TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that only a row's first pass compiles it
        for name, cases in list_groups(arguments.usb).items():
            if any(word in name for word in arguments.only or [""]):
                failed |= report_group(name, cases, arguments.passes, deadline)
    sys.exit(failed)


def run_gpu_tests(seconds: float) -> bool:
    try:
        return subprocess.run([sys.executable, "-m", *GPU_TESTS], cwd=ROOT, timeout=seconds).returncode == 0
    except subprocess.TimeoutExpired:
        print("\nThe GPU tests timed out.")
        return False


def report_group(group: str, cases: list[Case], passes: int, deadline: float) -> bool:
    """Prints a group's rows, and returns whether any failed."""
    measured: dict[str, list[dict[str, Any]]] = {case.label: [] for case in cases}
    failed = set()
    for case in cases * passes:
        try:
            measured[case.label].append(measure_case(case, deadline))
        except subprocess.TimeoutExpired:
            break
        except subprocess.CalledProcessError as error:
            print(error.stderr, file=sys.stderr)
            failed.add(case.label)
    trials = {label: [1000 * x for each in runs for x in each["seconds"]] for label, runs in measured.items()}
    medians = {label: median(ms) for label, ms in trials.items() if ms}
    baseline = min((medians[x.label] for x in cases if x.is_baseline and x.label in medians), default=None)
    for case in cases:
        cells = [""] * 4 + ["failed" if case.label in failed else "not measured: timed out"]
        if ms := trials[case.label]:
            case_median, first = medians[case.label], measured[case.label][0]
            note = first.get("note", "")
            if other := medians.get(case.reference):
                note = f"{other / case_median:.1f}x {case.reference}: {case_median / other:.1%} of its time"
            cells = [
                f"{case_median:.1f}",
                f"{min(ms):.1f}–{max(ms):.1f}",
                f"{baseline / case_median:.1f}x" if baseline else "",
            ]
            cells += [f"{first['warmup']:.1f}" if "warmup" in first else "", note]
        print(f"| {' | '.join([group, case.label, *cells])} |", flush=True)
    return bool(failed)


def measure_case(case: Case, deadline: float) -> dict[str, Any]:
    if case.measurement == "command":
        return {"seconds": [run_command(case.options, deadline)[1] for _ in range(3)]}
    command = [sys.executable, "-m", "benchmarks.measurements", case.measurement, json.dumps(case.options)]
    return json.loads(run_command(command, deadline)[0].splitlines()[-1])


def run_command(command: list[str], deadline: float) -> tuple[str, float]:
    """A command's output and seconds. Whatever it writes goes to a temporary directory."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = os.pathsep.join([str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        start = time.monotonic()
        options: dict[str, Any] = {
            "cwd": scratch,
            "env": os.environ | {"TMPDIR": scratch, "PYTHONPATH": path},
        }
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=deadline - start, **options)
        return done.stdout, time.monotonic() - start


def describe_machine() -> str:
    processor = torch.cuda.get_device_name() if ON_GPU else f"{torch.backends.cpu.get_cpu_capability()} CPU"
    return (
        f"{processor}, {CORES} cores, {platform.system()}; "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )


if __name__ == "__main__":
    main()
