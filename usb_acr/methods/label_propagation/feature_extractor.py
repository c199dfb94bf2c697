"""Computing a probe's backbone features, for the images whose features are not cached."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from usb_acr.data.augmentation.augmenter import Augmenter
from usb_acr.data.feature_loader import BACKBONE_BATCH_SIZE
from usb_acr.io.cache import Cache, compute_key
from usb_acr.io.image_reader import ProgressCallback
from usb_acr.io.lazy_images import Images, get_pixel_keys
from usb_acr.methods.label_propagation.probe import Probe
from usb_acr.training.hardware import Hardware

CHUNK_SIZE = 256  # images in a cache transaction. A kill loses the features of at most this many


@dataclass(frozen=True)
class FeatureExtractor:
    probe: Probe
    augmenter: Augmenter
    hardware: Hardware
    cache: Cache | None

    def __call__(self, images: Images, on_progress: ProgressCallback = lambda _: None) -> Tensor:
        """[N, D] on the CPU, in float16 whether they were cached or not."""
        features = np.empty((len(images), self.probe.width), np.float16)
        for start in range(0, len(images), CHUNK_SIZE):
            self._fill_chunk(chunk := features[start : start + CHUNK_SIZE], images[start : start + CHUNK_SIZE])
            on_progress(len(chunk))
        return torch.from_numpy(features)

    def _fill_chunk(self, features: np.ndarray, images: Images) -> None:
        if self.cache is None or not self._backbone_key:
            features[:] = self._compute_features(np.asarray(images))
            return
        entries = self.cache.get(self._compute_keys(images))
        for row, entry in zip(features, entries, strict=True):
            if entry:
                row[:] = np.frombuffer(entry, np.float16)
        if misses := [i for i, entry in enumerate(entries) if entry is None]:
            features[misses] = computed = self._compute_features(pixels := np.asarray(images[misses]))
            self.cache.put(dict(zip(self._compute_keys(pixels), map(bytes, computed), strict=True)))

    def _compute_features(self, pixels: np.ndarray) -> np.ndarray:
        batches = (batch.to(self.hardware.device) for batch in torch.tensor(pixels).split(BACKBONE_BATCH_SIZE))
        inputs = (self.augmenter.normalize(batch.permute(0, 3, 1, 2)) for batch in batches)
        features = torch.cat([self.hardware.run_inference(self.probe.embed, images) for images in inputs])
        largest = torch.finfo(torch.float16).max
        return features.clamp(-largest, largest).half().cpu().numpy()

    def _compute_keys(self, images: Images) -> list[bytes]:
        return [compute_key(self._backbone_key, key) for key in get_pixel_keys(images)]

    @cached_property
    def _backbone_key(self) -> bytes:
        """Identifies everything between pixels and features. Empty if a plugin's code is part of that."""
        backbone, spec = self.probe.backbone, self.augmenter.spec
        if not hasattr(backbone, "identity"):
            return b""
        options = backbone.identity, spec.mean, spec.std, self.hardware.device.type, self.hardware.precision
        weights = (tensor.cpu().contiguous().numpy().data for tensor in backbone.trunk.state_dict().values())
        return compute_key(repr(options).encode(), *weights)
