"""The data loaders of label propagation. They fit the probe to the training images before the first step."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from usb_acr.console import track_images
from usb_acr.data.data_loader import DeviceDataLoader
from usb_acr.data.dataset import ArrayDataset
from usb_acr.data.sampler import BatchConfig
from usb_acr.io.cache import Cache
from usb_acr.io.lazy_images import Images
from usb_acr.methods.label_propagation.feature_extractor import FeatureExtractor
from usb_acr.methods.label_propagation.probe import Probe
from usb_acr.training.distributed import all_gather
from usb_acr.training.hardware import Hardware


class ProbeDataLoader(DeviceDataLoader):
    """For a trainable backbone: batches are images. `get_probe` is lazy, as USB builds the net last."""

    def __init__(
        self, dataset: ArrayDataset, config: BatchConfig, hardware: Hardware, get_probe: Callable[[], Probe]
    ) -> None:
        super().__init__(dataset, config, hardware.device)
        self.hardware, self.get_probe = hardware, get_probe

    @cached_property
    def projected_features(self) -> Tensor:
        """`Probe.project_features` of each training image. A resumed run keeps its fitted probe."""
        probe, embedded = self.get_probe(), self.extract_features("Training features", self.dataset.images)
        with torch.no_grad():
            if not probe.scale.any():
                probe.fit(embedded, torch.from_numpy(self.dataset.info.labels))
                fitted = {key: x.cpu() for key, x in probe.state_dict().items() if not key.startswith("backbone.")}
                probe.load_state_dict(all_gather(fitted)[0], strict=False)  # ranks could round differently
            return probe.project_in_chunks(embedded)

    def refit_ood_detector(self, ema_probe: Probe) -> None:
        """Recomputes the references' features, as the backbone has changed."""
        extractor, images = FeatureExtractor(ema_probe, self.augmenter, self.hardware, None), self.dataset.images
        ema_probe.fit_ood_detector(
            lambda rows: self.extract_features("Reference features", images[rows.numpy()], extractor),
            len(self.dataset.info.labels),
        )

    def extract_features(self, title: str, images: Images, extractor: FeatureExtractor | None = None) -> Tensor:
        local = images[self.config.shard.get_slice(len(images))]
        with track_images(title, len(local)) as bar:
            shards = all_gather((extractor or self._cached_extractor)(local, bar.update).numpy())
        return torch.from_numpy(np.concatenate(shards) if len(shards) > 1 else shards[0])

    @cached_property
    def _cached_extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.get_probe(), self.augmenter, self.hardware, Cache())


class FrozenProbeDataLoader(ProbeDataLoader):
    """Each image passes through the backbone at most once, and all its views are those features."""

    @cached_property
    def rows(self) -> Tensor:
        return self.projected_features

    @cached_property
    def eval_rows(self) -> Tensor:
        _ = self.rows  # which fits the probe
        embedded = self.extract_features("Evaluation features", self.dataset.eval_images)
        return self.get_probe().project_in_chunks(embedded)

    def augment_rows(self, labeled: Tensor, unlabeled: Tensor, random: Tensor) -> Tensor:
        return torch.cat([labeled, *[unlabeled] * (1 + self.config.strong_views)])

    def preprocess_rows(self, rows: Tensor) -> Tensor:
        return rows

    def refit_ood_detector(self, ema_probe: Probe) -> None:
        """A frozen backbone does not change."""
