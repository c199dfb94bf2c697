"""Times whole commands on real photos, in interleaved trials. docs/performance.md has the results."""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from tabulate import tabulate

from benchmarks.own_images.datasets import Task, compute_link_name, load_dataset
from usb_acr.io.spreadsheet import write_csv

Command = list[str | Path]  # the arguments of `python -m`

LABELED_COUNT, ANNOTATION_COUNT, CROP_SIZE = 150, 20, 64
ROOT = Path(__file__).parents[2]


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.own_images.speed", description=__doc__)
    parser.add_argument("--data_dir", type=Path, default="data", help="The directory to clone the datasets into.")
    parser.add_argument("--images", type=int, default=3000, help="The image count. Crops make up any shortfall.")
    parser.add_argument("--img_size", default="112")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--no_baseline", "--no_rival", action="store_true", help="Skip the baseline script.")
    arguments = parser.parse_args()

    measurements = defaultdict(list)
    with TemporaryDirectory() as scratch:
        write_dataset(data_dir := Path(scratch, "data"), arguments.data_dir, arguments.images)
        for trial in range(arguments.trials):
            (data_dir / "labels.csv").unlink(missing_ok=True)
            save_dir = Path(scratch, str(trial))
            for title, command in iter_commands(data_dir, save_dir, arguments.img_size, not arguments.no_baseline):
                measurements[title].append(measure_command(command, save_dir / "cache"))
            print(f"The review page has {(save_dir / 'review.html').stat().st_size / 1e6:.1f} MB.", file=sys.stderr)

    rows = []
    for title, trials in measurements.items():
        seconds, peak_gigabytes = zip(*trials, strict=True)
        rows.append([title, median(seconds), f"{min(seconds):.1f}–{max(seconds):.1f}", max(peak_gigabytes)])
    print(tabulate(rows, ["command", "median s", "range", "peak GB"], "pipe", floatfmt=".1f"))


def iter_commands(data_dir: Path, save_dir: Path, img_size: str, with_baseline: bool) -> Iterator[tuple[str, Command]]:
    """The titles and commands of one trial, in order."""
    if with_baseline:
        yield "baseline script", ["benchmarks.own_images.baseline_script", data_dir, img_size]
    run, flags = save_dir / "acr_folder", ["--data_dir", data_dir, "--save_dir", save_dir, "--img_size", img_size]
    yield "`train`, with an empty cache", ["usb_acr", "train", "--c", "acr_folder", *flags]
    yield "`review`", ["usb_acr", "review", run, "--out", save_dir / "review.html"]
    yield "`label`", ["usb_acr", "label", data_dir, data_dir.with_name("annotations.csv")]
    yield f"`retrain`, with {ANNOTATION_COUNT} more labels", ["usb_acr", "retrain", run]
    output = save_dir / "predictions.csv"
    yield "`predict` on the unlabeled set", ["usb_acr", "predict", run, data_dir / "unlabeled", "--out", output]


def write_dataset(data_dir: Path, source_directory: Path, image_count: int) -> None:
    """Merges the datasets waste and mri into `data_dir`, and writes annotations.csv as its sibling."""
    dataset = load_dataset("waste", source_directory) | load_dataset("mri", source_directory)
    samples, rng = [(path, label) for label in dataset for path in dataset[label]], np.random.default_rng(0)
    samples = [samples[i] for i in rng.permutation(len(samples))[:image_count]]
    Task(dict(samples[:LABELED_COUNT]), dict(samples[LABELED_COUNT:]), {}).write_symlinks(data_dir)
    annotations = [(f"unlabeled/{compute_link_name(path)}", label) for path, label in samples[-ANNOTATION_COUNT:]]
    write_csv(["path", "label"], annotations, data_dir.with_name("annotations.csv"))
    crop_indices = np.array_split(range(image_count - len(samples)), len(samples))
    for (path, _), indices in zip(samples, crop_indices, strict=True):
        image = Image.open(path).convert("RGB").resize((2 * CROP_SIZE, 2 * CROP_SIZE)) if len(indices) else None
        for index in indices:
            box = rng.integers(CROP_SIZE // 2, size=4) + np.array([0, 0, 1, 1]) * 3 * CROP_SIZE // 2
            image.crop(box.tolist()).save(data_dir / "unlabeled" / f"{index}.jpg")


def measure_command(command: Command, cache_directory: Path) -> tuple[float, float]:
    """The wall-clock seconds and the peak resident gigabytes."""
    start, env = time.monotonic(), os.environ | {"USB_ACR_CACHE_DIR": str(cache_directory)}
    process = subprocess.Popen([sys.executable, "-m", *command], cwd=ROOT, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"python -m {' '.join(map(str, command))} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    return time.monotonic() - start, usage.ru_maxrss / 1e6


if __name__ == "__main__":
    main()
