"""All that needs a GPU, in one command: its tests, the speed beside stock USB, and then a run on CIFAR10-LT.

Each stage appends its results to a file. Run the command again to continue with those that have not passed.
"""

import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.cases import GPU_TESTS, ON_GPU

ROOT = Path(__file__).parents[1]
STAGES = "tests", "speed", "accuracy"
MAX_MINUTES = {"tests": 6, "speed": 8}  # the run takes the remaining time
MARGIN = 0.5  # minutes that a stage needs to start, and to print or save


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default="gpu", help="The directory for figures.md and the run.")
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--groups", nargs="+", default=["paper step", "operations"], help="Of the benchmark.")
    parser.add_argument("--rehearse", action="store_true", help="Continue although there is no GPU.")
    arguments, settings = parser.parse_known_args(argv)  # the rest are the run's, such as --data_dir
    if not ON_GPU and not arguments.rehearse:
        parser.error("torch finds no GPU, so the tests would only skip. To continue anyway, add --rehearse.")
    if arguments.minutes <= MARGIN:
        parser.error(f"--minutes must be over {MARGIN}.")
    deadline = time.monotonic() + 60 * arguments.minutes
    out = arguments.out.resolve() / ("" if ON_GPU else "rehearsal")
    out.mkdir(parents=True, exist_ok=True)

    def has_passed(stage: str) -> bool:
        return (out / ("run/results.json" if stage == "accuracy" else f"{stage}.passed")).exists()

    def build_command(stage: str, minutes: float) -> list[str]:
        run = ["--c", "acr_cifar10_fast", "--ulb_profile", "reversed", "--save_dir", str(out)]
        run += ["--save_name", "run"]
        return {
            "tests": GPU_TESTS,
            "speed": ["benchmarks", *arguments.groups, "--minutes", str(minutes)],
            "accuracy": ["usb_acr", "train", *run, *settings, "--max_minutes", str(minutes)],
        }[stage]

    pending = [stage for stage in STAGES if stage in arguments.stages and not has_passed(stage)]
    for stage in pending:
        remaining = (deadline - time.monotonic()) / 60
        if stage != pending[0] and remaining < MAX_MINUTES.get(stage, 2 * MARGIN):
            break  # if it timed out, it would have to restart
        minutes = min(remaining, MAX_MINUTES.get(stage, remaining))
        succeeded, text = _run_module(build_command(stage, minutes - MARGIN), minutes + MARGIN)
        print(section := f"## {stage.title()}\n\n{text}\n\n", flush=True)
        with (out / "figures.md").open("a", encoding="utf-8") as file:
            file.write(section)
        if succeeded and stage in MAX_MINUTES:
            (out / f"{stage}.passed").touch()
    if unfinished := [stage for stage in pending if not has_passed(stage)]:
        sys.exit(f"Failed or unfinished: {', '.join(unfinished)}. Run the command again to continue.")


def _run_module(arguments: list[str], minutes: float) -> tuple[bool, str]:
    """Whether a module succeeded within the time limit, and what it printed."""
    command = [sys.executable, "-m", *arguments]
    try:
        process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60 * minutes)
    except subprocess.TimeoutExpired as timeout:
        return False, f"{(timeout.stdout or b'').decode()}\nIt timed out."
    return process.returncode == 0, process.stdout + (process.stderr[-4000:] if process.returncode else "")


if __name__ == "__main__":
    main()
