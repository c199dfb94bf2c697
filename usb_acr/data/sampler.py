"""Which images each step sees. The order is a function of the seed and the step, so it has no state."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np


class RandomStream(IntEnum):
    """Independent random streams under one seed."""

    LABELED = 0
    UNLABELED = 1
    VIEWS = 2
    STORED_VIEWS = 3


@dataclass(frozen=True)
class Shard:
    """One process's part of every batch."""

    rank: int = 0
    size: int = 1

    def get_slice(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


@dataclass(frozen=True)
class IndexSampler:
    """Endless shuffled epochs over `image_count` images, cut into global batches."""

    image_count: int
    batch_size: int
    seed: int
    stream: RandomStream

    def get_indices(self, first_step: int, step_count: int) -> np.ndarray:
        """[step_count, batch_size]."""
        size, start = self.image_count, first_step * self.batch_size
        stop = start + step_count * self.batch_size
        epochs = range(start // size, (stop - 1) // size + 1)
        pieces = [_permute_epoch(self, i)[max(0, start - i * size) : stop - i * size] for i in epochs]
        return np.concatenate(pieces).reshape(step_count, self.batch_size)


@lru_cache(maxsize=4)
def _permute_epoch(sampler: IndexSampler, epoch: int) -> np.ndarray:
    return np.random.default_rng([sampler.seed, sampler.stream, epoch]).permutation(sampler.image_count)


def hash_to_uniform(identifiers: np.ndarray, seed: int) -> np.ndarray:
    """For each int64 identifier, a number in [0, 1) that depends only on it and the seed."""
    return np.array([np.random.default_rng([seed, x]).random() for x in identifiers.view(np.uint64).tolist()])


@dataclass(frozen=True)
class BatchConfig:
    """The sizes of a global batch, and this process's shard of it."""

    labeled_size: int
    unlabeled_size: int
    eval_size: int
    seed: int
    shard: Shard
    strong_views: int = 2
    prefetches_views: bool = False  # augment many steps in one call, which saves a GPU most kernel launches

    @property
    def keys(self) -> list[str]:
        """The keys of a batch, as USB's datasets name them."""
        strong = ["x_ulb_s"] if self.strong_views == 1 else [f"x_ulb_s_{i}" for i in range(self.strong_views)]
        return ["x_lb", "y_lb", "idx_lb", "idx_ulb", "x_ulb_w", *strong]

    def build_samplers(self, labeled_count: int, unlabeled_count: int) -> tuple[IndexSampler, IndexSampler]:
        labeled = IndexSampler(labeled_count, self.labeled_size, self.seed, RandomStream.LABELED)
        return labeled, IndexSampler(unlabeled_count, self.unlabeled_size, self.seed, RandomStream.UNLABELED)
