"""Trains on long-tailed tasks sampled from real datasets, and prints each metric in percent, as a mean over tasks.

Any further --KEY VALUE is a setting of the runs.
"""

from argparse import ArgumentParser
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from benchmarks.own_images.datasets import PROFILES, SOURCES, load_dataset, sample_task
from benchmarks.own_images.evaluation import measure_accuracy, measure_accuracy_only
from benchmarks.own_images.review import measure_label_noise, measure_rounds
from usb_acr.console import print_notice
from usb_acr.training import allocator

STUDIES = {
    "accuracy": measure_accuracy,
    "alone": measure_accuracy_only,
    "rounds": measure_rounds,
    "noise": measure_label_noise,
}


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.own_images", description=__doc__, allow_abbrev=False)
    parser.add_argument("--study", choices=STUDIES, default="accuracy", help="alone omits the baselines.")
    parser.add_argument("--datasets", nargs="+", default=list(SOURCES), help="Two or more names or directories.")
    parser.add_argument("--only", nargs="+", help="The datasets to train on. The others still provide outliers.")
    parser.add_argument("--data_dir", type=Path, default="data", help="The directory to clone the datasets into.")
    parser.add_argument("--profiles", "--shapes", choices=PROFILES, nargs="+", default=PROFILES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--c", default="acr_folder")
    arguments, unparsed = parser.parse_known_args(argv)
    overrides = {flag.lstrip("-"): value for flag, value in zip(unparsed[::2], unparsed[1::2], strict=True)}
    options, names = {"config": arguments.c} | overrides, arguments.only or arguments.datasets
    allocator.keep_freed_memory()

    datasets = {name: load_dataset(name, arguments.data_dir) for name in arguments.datasets}
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, seed, profile in product(names, arguments.seeds, arguments.profiles):
        rng = np.random.default_rng([seed, PROFILES.index(profile)])
        other_datasets = [
            rng.permutation([path for paths in datasets[other].values() for path in paths]).tolist()
            for other in rng.permutation([other for other in datasets if other != name])
        ]
        with TemporaryDirectory() as directory:
            task = sample_task(datasets[name], profile, int(rng.integers(2**31)))
            metrics = STUDIES[arguments.study](task, Path(directory), options, other_datasets)
        print_notice(f"{name}, {profile}, seed {seed}: {' '.join(f'{x:.1f}' for x in metrics.values())}")
        for metric, value in metrics.items():
            values[metric][name].append(value)

    means = {metric: [np.mean(by_dataset[name]) for name in names] for metric, by_dataset in values.items()}
    rows = [[metric, *row, np.mean(row)] for metric, row in means.items()]
    print(tabulate(rows, ["metric", *(Path(name).name for name in names), "mean"], "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
