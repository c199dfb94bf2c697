"""Adapting between a `BatchLoader` and USB's `loader_dict`, in both directions."""

import copy
from argparse import Namespace
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from semilearn.core.utils import get_data_loader
from semilearn.datasets import DistributedSampler
from torch import Tensor
from torch.utils.data import DataLoader

from usb_acr.data.data_loader import BatchLoader, BatchSpec
from usb_acr.data.dataset import DatasetInfo
from usb_acr.data.sampler import BatchConfig, IndexSampler, RandomStream, Shard
from usb_acr.errors import UserError
from usb_acr.settings.schema import Settings
from usb_acr.usb.batches import START_METHOD, iter_batches, iter_labeled_pairs, move_batch
from usb_acr.usb.workarounds import patch_attribute, seed_everything

LOADER_KEYS = "train_lb", "train_ulb", "eval"
ALGORITHM_BY_STRONG_VIEWS = {1: "fixmatch", 2: "comatch"}  # USB's datasets select their views by this name


class SeededSampler(DistributedSampler):
    """The indices of some `steps`. USB's sampler ignores the seed, and can start only at an epoch."""

    def __init__(self, sampler: IndexSampler, config: BatchConfig, step_count: int) -> None:
        self.sampler, self.config, self.generator = sampler, config, torch.Generator()
        self.local = config.shard.get_slice(sampler.batch_size)
        self.seek(range(step_count))

    def seek(self, steps: range) -> None:
        self.steps = steps
        self.generator.manual_seed(_derive_seed(self.config, steps.start, self.sampler.stream))  # for the workers

    def __iter__(self) -> Iterator[int]:
        return (i for step in self.steps for i in self.sampler.get_indices(step, 1)[0, self.local].tolist())

    def __len__(self) -> int:
        return len(self.steps) * (self.local.stop - self.local.start)


def build_usb_loaders(
    datasets: Mapping[str, Any], settings: Settings, config: BatchConfig, device: torch.device
) -> dict[str, Any]:
    """USB's DataLoaders on its datasets and Pillow transforms, in a seeded and resumable order."""
    workers, args = settings.hardware.num_workers, Namespace(**settings.to_dict())
    create_loader = partial(get_data_loader, args, pin_memory=device.type == "cuda", drop_last=False)
    loaders = {"eval": create_loader(datasets["eval"], config.eval_size, num_workers=workers, data_sampler=None)}
    loaders["eval"].generator = torch.Generator()  # or each evaluation would advance the training's generator
    samplers = config.build_samplers(len(datasets["train_lb"]), len(datasets["train_ulb"]))
    for key, indices, count in zip(LOADER_KEYS[:2], samplers, (workers, 2 * workers), strict=True):
        sampler, size = SeededSampler(indices, config, settings.optim.steps), indices.batch_size // config.shard.size
        options = {"num_workers": count, "data_sampler": sampler, "generator": sampler.generator}
        loaders[key] = create_loader(datasets[key], size, **options)
        loaders[key].multiprocessing_context = START_METHOD if count else None  # also in USB's loop
    return loaders


@dataclass
class LoaderDictAdapter:
    """A `BatchLoader` whose specs are the batches of a `loader_dict`. An exhausted loader restarts."""

    loaders: Mapping[str, Any]
    datasets: Mapping[str, Any]
    info: DatasetInfo
    config: BatchConfig
    device: torch.device

    def prepare(self) -> None:
        pass

    def iter_specs(self, start: int, stop: int) -> Generator[BatchSpec, None, None]:
        seed_everything(_derive_seed(self.config, start, RandomStream.VIEWS))  # for transforms in this process
        streams = (_cycle_batches(self.loaders[key], start, stop) for key in LOADER_KEYS[:2])
        for labeled, unlabeled in zip(*streams, strict=True):
            yield move_batch(labeled | unlabeled, self.device)

    def build_batch(self, spec: BatchSpec) -> dict[str, Tensor]:
        return spec

    def iter_eval_batches(self, shard: Shard | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        shard = shard or self.config.shard
        return islice(iter_labeled_pairs(self.loaders["eval"], self.device), shard.rank, None, shard.size)

    def iter_unlabeled_batches(self, limit: int) -> Iterator[Tensor]:
        dataset, unlabeled = copy.copy(self.datasets["train_ulb"]), np.flatnonzero(self.info.is_unlabeled)
        dataset.is_ulb, dataset.targets = False, np.zeros(len(dataset), np.int64)
        dataset.transform = getattr(self.datasets["eval"], "transform", getattr(dataset, "transform", None))
        sample = unlabeled[:: len(unlabeled) // limit + 1]
        indices = sample[self.config.shard.get_slice(len(sample))].tolist()
        options: Any = {"num_workers": getattr(self.loaders["eval"], "num_workers", 0), "sampler": indices}
        for batch in iter_batches(DataLoader(dataset, self.config.eval_size, generator=torch.Generator(), **options)):
            yield move_batch(batch, self.device)["x_lb" if "x_lb" in batch else "x_ulb_w"]


@dataclass(eq=False)
class TrainLoaderProxy:
    """Replaces a DataLoader. It yields the keys of a `BatchLoader`'s batches that contain `infix`."""

    dataset: Any
    get_batch: Callable[[int], dict[str, Tensor]]
    infix: str
    steps: range

    def seek(self, steps: range) -> None:
        self.steps = steps

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return ({key: x for key, x in self.get_batch(step).items() if self.infix in key} for step in self.steps)

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(eq=False)
class EvalLoaderProxy:
    dataset: Any
    loader: BatchLoader

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return ({"x_lb": images, "y_lb": labels} for images, labels in self.loader.iter_eval_batches(Shard()))


def build_loader_dict(loader: BatchLoader, datasets: Mapping[str, Any], step_count: int) -> dict[str, Any]:
    if isinstance(loader, LoaderDictAdapter):
        return dict(loader.loaders)
    get_batch = lru_cache(1)(lambda step: loader.build_batch(next(loader.iter_specs(step, step + 1))))
    return {
        "train_lb": TrainLoaderProxy(datasets["train_lb"], get_batch, "_lb", range(step_count)),
        "train_ulb": TrainLoaderProxy(datasets["train_ulb"], get_batch, "_ulb", range(step_count)),
        "eval": EvalLoaderProxy(datasets["eval"], loader),
    }


def seek_loader(loader: Any, steps: range) -> None:
    """Makes a loader from this module yield the batches of `steps`. A caller's is left as it is."""
    if isinstance(seekable := getattr(loader, "sampler", loader), SeededSampler | TrainLoaderProxy):
        seekable.seek(steps)


def patch_strong_views(algorithm: Any) -> AbstractContextManager[None]:
    """Within it, a caller's unlabeled dataset of USB's kind gives as many strong views as the algorithm takes."""
    dataset = getattr((algorithm.loader_dict or {}).get("train_ulb"), "dataset", None)
    dataset = getattr(dataset, "dataset", dataset)  # within a Subset
    name = ALGORITHM_BY_STRONG_VIEWS[algorithm.entry.strong_views]
    return patch_attribute(dataset, "alg", name) if hasattr(dataset, "alg") else nullcontext()


def _cycle_batches(loader: Any, step: int, stop: int) -> Iterator[dict[str, Any]]:
    while (epoch_start := step) < stop:
        seek_loader(loader, range(step, stop))
        if hasattr(sampler := getattr(loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(step)  # type: ignore[union-attr]
        for batch in islice(iter_batches(loader), stop - step):
            step += 1
            yield batch
        if step == epoch_start:
            raise UserError("A training loader yields no batch. Lower its batch size, or give it more images.")


def _derive_seed(config: BatchConfig, *stream: int) -> int:
    return int(np.random.SeedSequence([config.seed, config.shard.rank, *stream]).generate_state(1)[0])
