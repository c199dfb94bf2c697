"""The device data loader: images stay on the training device, and a batch is indices and random values."""

from collections.abc import Generator, Iterator
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from usb_acr.data.augmentation.augmenter import RANDOM_VALUE_COUNT, Augmenter
from usb_acr.data.dataset import ArrayDataset
from usb_acr.data.sampler import BatchConfig, RandomStream, Shard

BatchSpec = dict[str, Tensor]  # what the host decides about one step's batch

SPEC_CHUNK_SIZE = 64  # steps whose specs are sampled together. Changing it changes every run's random values
PREFETCHED_PIXELS = 2**23  # in the views of one augmentation call: 32 of the paper's steps


class BatchLoader(Protocol):
    """Host work goes in `iter_specs`. `build_batch` is pure tensor code, which can be compiled and captured."""

    config: BatchConfig

    def prepare(self) -> None:
        """Does any slow work that precedes the first step."""

    def iter_specs(self, start: int, stop: int) -> Generator[BatchSpec, None, None]:
        """For each step, tensors of constant shape on the device."""

    def build_batch(self, spec: BatchSpec) -> dict[str, Tensor]:
        """A step's views, labels and indices, under `BatchConfig.keys`."""

    def iter_eval_batches(self, shard: Shard | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """This process's shard, or else `shard`, of the evaluation images, with their labels."""

    def iter_unlabeled_batches(self, limit: int) -> Iterator[Tensor]:
        """This process's shard of up to `limit` images that have no label, without augmentation."""


class DeviceDataLoader:
    """A `BatchLoader` whose global batches are the same on any device and with any number of processes.

    Memory-mapped images stay on disk, and only those of a step go to the device.
    """

    def __init__(self, dataset: ArrayDataset, config: BatchConfig, device: torch.device) -> None:
        self.dataset, self.config, self.device, info = dataset, config, device, dataset.info
        self.augmenter = Augmenter(dataset.views).to(device)
        self._local_size, self._unlabeled_start = config.labeled_size // config.shard.size, info.unlabeled_start
        # The rows that are sampled as labeled, and each row's label or -1. CReST changes both.
        self.labeled_rows = np.arange(len(info.labels))
        self.labels = torch.from_numpy(np.append(info.labels, np.full(info.unlabeled_total, -1))).to(device)

    @cached_property
    def rows(self) -> Tensor:
        """What is stored of each training image."""
        return self.store_array(self.dataset.images)

    @cached_property
    def eval_rows(self) -> Tensor:
        return self.store_array(self.dataset.eval_images)

    def prepare(self) -> None:
        _ = self.rows, self.eval_rows

    def store_array(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to("cpu" if isinstance(array, np.memmap) else self.device)

    def iter_specs(self, start: int, stop: int) -> Generator[BatchSpec, None, None]:
        is_streamed = self.rows.device.type != self.device.type
        for first in range(start - start % SPEC_CHUNK_SIZE, stop, SPEC_CHUNK_SIZE):
            requested = slice(max(0, start - first), stop - first)
            all_indices, all_random = (torch.from_numpy(x[requested]) for x in self._sample_chunk(first))
            step_count = self._count_prefetched_steps(view_count=all_random.shape[1])
            tensors = all_indices, self._copy_to_device(all_indices), self._copy_to_device(all_random)
            for host_indices, indices, random in zip(*(x.split(step_count) for x in tensors), strict=True):
                if step_count > 1:
                    rows = self._copy_to_device(self.rows[host_indices]) if is_streamed else self.rows[indices]
                    for step_indices, inputs in zip(indices, self._augment_steps(rows, random), strict=True):
                        yield {"indices": step_indices, "inputs": inputs}
                else:
                    streamed = {"rows": self._copy_to_device(self.rows[host_indices[0]])} if is_streamed else {}
                    yield {"indices": indices[0], "random": random[0], **streamed}

    def build_batch(self, spec: BatchSpec) -> dict[str, Tensor]:
        indices, size, inputs = spec["indices"], self._local_size, spec.get("inputs")
        if inputs is None:
            rows = spec["rows"] if "rows" in spec else self.rows.index_select(0, indices)
            inputs = self.augment_rows(rows[:size], rows[size:], spec["random"])
        metadata = self.labels[indices[:size]], indices[:size], indices[size:] - self._unlabeled_start
        views = inputs[size:].chunk(1 + self.config.strong_views)
        return dict(zip(self.config.keys, [inputs[:size], *metadata, *views], strict=True))

    def augment_rows(self, labeled: Tensor, unlabeled: Tensor, random: Tensor) -> Tensor:
        """The net's inputs: weak views of both, then each strong view of the unlabeled images."""
        images = torch.cat([labeled, *[unlabeled] * (1 + self.config.strong_views)]).permute(0, 3, 1, 2)
        views, count = self.augmenter.apply_weak(images, random), len(labeled) + len(unlabeled)
        if self.config.strong_views:
            views = torch.cat([views[:count], self.augmenter.apply_strong(views[count:], random[count:])])
        return self.augmenter.normalize(views)

    def preprocess_rows(self, rows: Tensor) -> Tensor:
        """The net's inputs, without augmentation."""
        return self.augmenter.normalize(rows.permute(0, 3, 1, 2))

    def iter_eval_batches(self, shard: Shard | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        local = (shard or self.config.shard).get_slice(len(self.eval_rows))
        labels = torch.from_numpy(self.dataset.info.eval_labels[local]).split(self.config.eval_size)
        return zip(self._iter_inputs(self.eval_rows[local]), labels, strict=False)

    def iter_unlabeled_batches(self, limit: int) -> Iterator[Tensor]:
        unlabeled = self.rows[len(self.dataset.info.labels) :]
        sample = unlabeled[:: len(unlabeled) // limit + 1]
        return self._iter_inputs(sample[self.config.shard.get_slice(len(sample))])

    def _count_prefetched_steps(self, view_count: int) -> int:
        if not self.config.prefetches_views or self.rows.dtype != torch.uint8:  # features need few launches
            return 1
        return max(1, PREFETCHED_PIXELS // (view_count * self.dataset.views.size**2))

    def _augment_steps(self, rows: Tensor, random: Tensor) -> Iterator[Tensor]:
        """`rows` and `random` have a row for each step. A view is the same as if its step were alone."""
        labeled, unlabeled = rows[:, : self._local_size], rows[:, self._local_size :]
        sizes = [self._local_size] + [unlabeled.shape[1]] * (1 + self.config.strong_views)
        by_view = torch.cat([part.flatten(0, 1) for part in random.split(sizes, 1)])
        inputs = self.augment_rows(labeled.flatten(0, 1), unlabeled.flatten(0, 1), by_view)
        views = inputs.split([len(rows) * size for size in sizes])
        return map(torch.cat, zip(*(view.chunk(len(rows)) for view in views), strict=True))

    def _copy_to_device(self, tensor: Tensor) -> Tensor:
        """From pinned memory, the copy does not wait for the steps that are still running."""
        is_cuda = self.device.type == "cuda"
        return (tensor.pin_memory() if is_cuda else tensor).to(self.device, non_blocking=is_cuda)

    def _iter_inputs(self, rows: Tensor) -> Iterator[Tensor]:
        for start in range(0, len(rows), self.config.eval_size):
            yield self.preprocess_rows(rows[start : start + self.config.eval_size].to(self.device))

    def _sample_chunk(self, first: int) -> tuple[np.ndarray, np.ndarray]:
        """This process's indices, labeled then unlabeled, and its random values, with a row for each step."""
        config, local = self.config, self.config.shard.get_slice
        samplers = config.build_samplers(len(self.labeled_rows), len(self.dataset.info.is_unlabeled))
        labeled, unlabeled = (x.get_indices(first, SPEC_CHUNK_SIZE)[:, local(x.batch_size)] for x in samplers)
        rng = np.random.default_rng([config.seed, RandomStream.VIEWS, first])
        sizes = [config.labeled_size] + [config.unlabeled_size] * (1 + config.strong_views)
        random = [rng.random((SPEC_CHUNK_SIZE, n, RANDOM_VALUE_COUNT), np.float32)[:, local(n)] for n in sizes]
        indices = np.concatenate([self.labeled_rows[labeled], unlabeled + self._unlabeled_start], axis=1)
        return indices, np.concatenate(random, axis=1)
