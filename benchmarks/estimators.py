"""Compares the estimators over many unlabeled class distributions. docs/results.md has the results.

Runs are assembled as `usb-acr train` assembles them. A frozen backbone's features are cached in data_dir.
Any further flag is a setting of the runs.
"""

import zlib
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from tabulate import tabulate

from usb_acr.builder import ArraySource, build_run
from usb_acr.console import print_notice
from usb_acr.data.data_loader import BatchLoader
from usb_acr.data.readers.cifar import read_cifar
from usb_acr.data.readers.parts import Benchmark, Part, split_by_class
from usb_acr.data.splits import PROFILES, Split, compute_labeled_counts
from usb_acr.errors import UserError
from usb_acr.io.atomic import open_atomic
from usb_acr.methods.acr.loss import ESTIMATORS
from usb_acr.settings.flags import SettingFlags
from usb_acr.settings.resolve import resolve_settings
from usb_acr.settings.schema import Settings
from usb_acr.training.hardware import Hardware

CONFIGS = "acr_cifar10_pretrained", "acr_cifar10_cpu", "acr_cifar10_fast"
SPLITS = {
    "cifar10": {},
    "cifar100": {"num_labels": 50, "lb_imb_ratio": 10, "ulb_num_labels": 400, "ulb_imb_ratio": 10},
}
GRAPH_SCHEDULE = {"num_train_iter": 300, "batch_size": 256, "lr": 0.1}  # as in acr_folder
DISTRIBUTIONS = [*PROFILES, "random1", "random2", "random3"]
ORACLES = ORACLE_PRIOR, ORACLE_LABELS = "em, true prior", "em, all labels"


class Result(NamedTuple):
    accuracy: float  # of the last evaluation
    prior_error: float  # the total variation distance between the estimated and the true unlabeled prior


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.estimators", description=__doc__, allow_abbrev=False)
    parser.add_argument("--c", choices=CONFIGS, default=CONFIGS[0])
    parser.add_argument("--dataset", choices=SPLITS, default="cifar10")
    parser.add_argument("--data_dir", default="data")
    parser.add_argument("--eval_split", choices=["test", "validation"], default="test")
    parser.add_argument("--estimators", choices=[*ESTIMATORS, "graph"], nargs="+", default=["presence", "em"])
    parser.add_argument("--distributions", choices=DISTRIBUTIONS, nargs="+", default=DISTRIBUTIONS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--oracle", action="store_true", help="Also run em with the true prior, and with all labels.")
    arguments, unparsed = parser.parse_known_args(argv)
    flags, settings_parser = SettingFlags(), ArgumentParser(parser.prog)
    flags.add_arguments(settings_parser, show_help=False)
    overrides = flags.get_overrides(settings_parser.parse_args(unparsed))
    data = {key: getattr(arguments, key) for key in ("dataset", "data_dir", "eval_split")} | SPLITS[arguments.dataset]

    rows = []
    for name in [*arguments.estimators, *ORACLES * arguments.oracle]:
        method = {"acr_estimator": "em" if name in ORACLES else name} | (GRAPH_SCHEDULE if name == "graph" else {})
        study = EstimatorStudy(resolve_settings(arguments.c, data | method | overrides))
        results = [[study.run_trial(name, each, seed) for seed in arguments.seeds] for each in arguments.distributions]
        accuracies, errors = np.mean(results, axis=1).T
        error_cells = ["" if name in ORACLES else f"{error:.3f}" for error in (errors.mean(), errors.max())]
        rows.append([name, *(f"{100 * accuracy:.1f}" for accuracy in (*accuracies, accuracies.mean())), *error_cells])
    header = ["estimator", *arguments.distributions, "mean", "mean error", "max error"]
    print(tabulate(rows, header, "pipe", colalign=["left", *["right"] * (len(header) - 1)], disable_numparse=True))


class PreloadedPart(Part):
    """Its `images` are already decoded and resized, or are their features."""

    def read_images(self, indices: np.ndarray, settings: Settings) -> np.ndarray:
        return self.images[indices]


class FeatureSource(ArraySource):
    """For a dataset that holds a frozen backbone's features in place of images."""

    def build_loader(self, settings: Settings, hardware: Hardware, get_net: Callable[[], Any]) -> BatchLoader:
        loader = super().build_loader(settings, hardware, get_net)
        loader.rows, loader.eval_rows = map(loader.store_array, (self.dataset.images, self.dataset.eval_images))
        return loader


class EstimatorStudy:
    """Loads the dataset once, and trains on any number of splits of it."""

    def __init__(self, settings: Settings) -> None:
        if (settings.method.name, settings.method.algorithm) != ("acr", "fixmatch"):
            raise UserError("This benchmark needs imb_algorithm acr and algorithm fixmatch. Use usb-acr compare.")
        self.settings, benchmark = settings, read_cifar(settings)
        self.uses_features = (
            settings.net.freeze_backbone and not settings.net.uses_label_propagation
        )  # a probe has its own cache
        train, test = self._load_features(benchmark) if self.uses_features else self._decode_images(benchmark)
        self.train = PreloadedPart(benchmark.train.classes, benchmark.train.labels, train)
        self.test = PreloadedPart(benchmark.test.classes, benchmark.test.labels, test)

    def run_trial(self, estimator: str, distribution: str, seed: int) -> Result:
        """`estimator` is a value of `acr_estimator`, or one of ORACLES."""
        split, steps = self.sample_split(distribution, seed), self.settings.optim.steps
        counts = np.bincount(self.train.labels[split.unlabeled], minlength=len(self.train.classes))
        true_prior = counts / counts.sum()
        overrides = {"acr_estimator": "em" if estimator in ORACLES else estimator, "seed": seed, "num_eval_iter": steps}
        if estimator == ORACLE_LABELS:
            split = Split(np.concatenate([split.labeled, split.unlabeled]), split.unlabeled[:0], split.validation)
        if estimator == ORACLE_PRIOR:
            overrides["acr_warmup_steps"] = steps  # so that the estimate is never updated
        with TemporaryDirectory() as save_dir:
            settings = self.settings.replace(**overrides, save_dir=save_dir)
            source_class = FeatureSource if self.uses_features else ArraySource
            source = source_class(settings, Benchmark(self.train, self.test, split).load_dataset)
            loop = build_run(settings, lambda _: source)
            loop.callbacks.clear()  # no logs and no report page
            if estimator == ORACLE_PRIOR:
                loop.state.method.criterion.adaptive.estimate.copy_(torch.from_numpy(true_prior))
            loop.fit()
            results = loop.directory.read_results()
        estimate = results["unlabeled_prior" if estimator == "graph" else "acr_estimate"]
        result = Result(results["accuracy"], np.abs(estimate - true_prior).sum() / 2)
        print_notice(f"{estimator}, {distribution}, seed {seed}: {result.accuracy:.2%}, error {result.prior_error:.3f}")
        return result

    def sample_split(self, distribution: str, seed: int) -> Split:
        """A random distribution is a sample of a flat Dirichlet, and also permutes the labeled class counts."""
        if distribution in PROFILES:
            return split_by_class(
                self.train, self.test, self.settings.replace(ulb_profile=distribution, seed=seed)
            ).split
        class_count, rng = len(self.train.classes), np.random.default_rng([seed, DISTRIBUTIONS.index(distribution)])
        prior = rng.dirichlet(np.ones(class_count))
        labeled_counts = rng.permutation(compute_labeled_counts(self.settings.split, class_count))
        unlabeled_counts = (prior / prior.max() * self.settings.split.ulb_num_labels).astype(int)
        random_state, splits = np.random.RandomState(seed), []
        for label, ends in enumerate(np.cumsum([labeled_counts, unlabeled_counts], axis=0).T):
            indices = random_state.permutation(np.flatnonzero(self.train.labels == label))
            if ends[-1] > len(indices):
                raise UserError(f"{distribution} requests {ends[-1]} images of a class that has {len(indices)}.")
            splits.append(np.split(indices, ends))
        labeled, unlabeled, remainders = zip(*splits, strict=True)
        validation = [indices[: min(map(len, remainders))] for indices in remainders]
        return Split(*map(np.concatenate, (labeled, unlabeled, validation)))

    def _decode_images(self, benchmark: Benchmark) -> list[np.ndarray]:
        parts = benchmark.train, benchmark.test
        return [part.read_images(np.arange(len(part.labels)), self.settings) for part in parts]

    def _load_features(self, benchmark: Benchmark) -> list[np.ndarray]:
        """Of the whole training and test sets. The cache file's name identifies the net and the views."""
        settings = self.settings
        checksum = zlib.crc32(repr((settings.net, settings.views)).encode())
        path = Path(settings.data.data_dir, f"{settings.data.dataset}_features_{checksum:08x}.npz")
        if not path.exists():
            dataset, (train, test) = benchmark.load_dataset(settings), self._decode_images(benchmark)
            source = ArraySource(settings, lambda _: dataset._replace(images=train, eval_images=test))
            loader = build_run(settings, lambda _: source).loader
            features = {"train": loader.rows.cpu().numpy(), "test": loader.eval_rows.cpu().numpy()}
            with open_atomic(path) as file:
                np.savez(file, **features)
        with np.load(path) as archive:
            return [archive["train"], archive["test"]]


if __name__ == "__main__":
    main()
