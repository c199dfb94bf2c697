"""The data loader for a frozen backbone: views pass through it once, and training samples their features."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from usb_acr.console import track_images
from usb_acr.data.augmentation.augmenter import RANDOM_VALUE_COUNT
from usb_acr.data.data_loader import DeviceDataLoader
from usb_acr.data.dataset import ArrayDataset
from usb_acr.data.sampler import BatchConfig, RandomStream
from usb_acr.io.storage import ArrayAllocator

DROPOUT = 0.3  # on the strong views' features, as a few stored views would soon be memorized
BACKBONE_BATCH_SIZE = 32  # small enough for the activations to stay in a CPU's cache


class FeatureDataLoader(DeviceDataLoader):
    """The weak view is the image itself, and a strong view is one of `stored_views` precomputed ones."""

    def __init__(
        self,
        dataset: ArrayDataset,
        config: BatchConfig,
        device: torch.device,
        embed: Callable[[Tensor], Tensor],
        stored_views: int,
        allocator: ArrayAllocator,
        gather: Callable[[Any], list[Any]],
    ) -> None:
        super().__init__(dataset, config, device)
        self.embed, self.stored_views, self.allocator, self.gather = embed, stored_views, allocator, gather

    @cached_property
    def rows(self) -> Tensor:
        """[N, 1 + stored_views, D]. Computed on first use, so that all validation precedes this slow work."""
        return self._compute_features("Training features", self.dataset.images, self.stored_views)

    @cached_property
    def eval_rows(self) -> Tensor:
        return self._compute_features("Evaluation features", self.dataset.eval_images, 0)

    def augment_rows(self, labeled: Tensor, unlabeled: Tensor, random: Tensor) -> Tensor:
        uniform = random[len(labeled) + len(unlabeled) :, 0]
        views = 1 + (uniform * self.stored_views).long().clamp(max=self.stored_views - 1)
        images = torch.arange(len(unlabeled), device=self.device).repeat(self.config.strong_views)
        return torch.cat([labeled[:, 0], unlabeled[:, 0], dropout(unlabeled[images, views], DROPOUT)])

    def preprocess_rows(self, rows: Tensor) -> Tensor:
        return rows[:, 0]

    def _compute_features(self, title: str, images: np.ndarray, strong_views: int) -> Tensor:
        """The batches go to the processes round-robin."""
        rng, shard = np.random.default_rng([self.config.seed, RandomStream.STORED_VIEWS]), self.config.shard
        features, chunk_size = np.empty((0, 1, 1), np.float32), BACKBONE_BATCH_SIZE * shard.size
        with track_images(title, len(images)) as bar:
            for start in range(0, len(images), chunk_size):
                batches = torch.from_numpy(images[start : start + chunk_size]).split(BACKBONE_BATCH_SIZE)
                pairs = [(x, rng.random((strong_views, len(x), RANDOM_VALUE_COUNT), np.float32)) for x in batches]
                local = [self._embed_views(*pair) for pair in pairs[shard.rank : shard.rank + 1]]
                chunk = np.concatenate([part for parts in self.gather(local) for part in parts])
                if start == 0:
                    features = self.allocator.allocate((len(images), *chunk.shape[1:]), np.float32)
                features[start : start + len(chunk)] = chunk
                bar.update(len(chunk))
        return self.store_array(features)

    def _embed_views(self, images: Tensor, random_by_view: np.ndarray) -> np.ndarray:
        augmenter, views = self.augmenter, [images.to(self.device).permute(0, 3, 1, 2)]
        for random in torch.from_numpy(random_by_view).to(self.device):
            views.append(augmenter.apply_strong(augmenter.apply_weak(views[0], random), random))
        return torch.stack([self.embed(augmenter.normalize(view)) for view in views], dim=1).cpu().numpy()
