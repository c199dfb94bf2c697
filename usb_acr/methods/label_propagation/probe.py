"""A linear probe on the whitened features of a pretrained net. docs/estimator.md has the formulas."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from usb_acr.methods.label_propagation.ood import (
    REFERENCE_COUNT,
    OutOfDistributionDetector,
    create_frozen_parameter,
)
from usb_acr.nets.base import Net

FEATURE_NORM = 4  # suits the usual learning rates
MAX_PCA_SAMPLES = 5_000
CHUNK_SIZE = 4096  # images whose features are held in float32


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """For what follows the backbone: it costs little, and in bf16 confidences would tie."""
    is_enabled = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_enabled else nullcontext()


class Probe(Net):
    """Takes images [N, 3, H, W], or the output of `project_features`. It must be fitted before it is used.

    Its output also has `ood_score`, which is positive for an image that resembles none of the classes.
    """

    num_features = 256

    def __init__(self, backbone: Any, num_classes: int) -> None:
        super().__init__()
        self.backbone, self.has_layers = backbone.eval(), hasattr(backbone, "measure_layers")
        # The width and the weight of each segment of what `embed` gives.
        self.segments = backbone.measure_layers() if self.has_layers else [(backbone.num_features, 1.0)]
        self.width = sum(width for width, _ in self.segments)
        self.center, self.scale = create_frozen_parameter(self.width), create_frozen_parameter(self.width)
        self.axes = create_frozen_parameter(self.width, self.num_features)
        self.ood_detector = OutOfDistributionDetector(self.width)
        self.reference_rows = create_frozen_parameter(REFERENCE_COUNT, dtype=torch.int64)  # -1 where unused
        self.classifier = nn.Linear(self.num_features, num_classes)

    def embed(self, images: Tensor) -> Tensor:
        """The backbone's features, [N, width]. They depend on no other image, so they can be cached."""
        if self.has_layers:
            return torch.cat([features.float() for features, _ in self.backbone.extract_layers(images)], 1)
        return self.backbone(images)["feat"].float()

    def project_features(self, embedded: Tensor) -> Tensor:
        """[N, num_features + 1]: the whitened features, then the out-of-distribution score."""
        with disable_autocast(self.axes.device):
            standard = self._standardize(embedded)
            features = FEATURE_NORM * normalize(standard @ self.axes)
            return torch.cat([features, self.ood_detector(standard.detach()).unsqueeze(1)], 1)

    def project_in_chunks(self, embedded: Tensor) -> Tensor:
        rows = self.axes.new_empty(len(embedded), self.num_features + 1)  # a list would fragment the heap
        for start in range(0, len(embedded), CHUNK_SIZE):
            rows[start : start + CHUNK_SIZE] = self.project_features(embedded[start : start + CHUNK_SIZE])
        return rows

    def forward(self, x: Tensor, only_fc: bool = False, only_feat: bool = False) -> Any:
        if only_fc:
            return self.classifier(x)
        rows = self.project_features(self.embed(x)) if x.ndim == 4 else x
        outputs = {"feat": rows[:, :-1], "ood_score": rows[:, -1]}
        return outputs["feat"] if only_feat else {"logits": self.classifier(outputs["feat"]), **outputs}

    def train(self, mode: bool = True) -> Self:
        self.training = mode  # the backbone keeps the batch statistics on which the axes were fitted
        return self

    def group_matcher(self, coarse: bool = False, prefix: str = "") -> Any:
        return self.backbone.group_matcher(coarse, f"{prefix}backbone.")

    def fit(self, embedded: Tensor, labels: Tensor) -> None:
        """To the training images, of which the first have `labels`. Unlabeled outliers are excluded."""
        generator = torch.Generator().manual_seed(0)
        labeled = _interleave_classes(labels, generator)[: REFERENCE_COUNT // 2]
        unlabeled = len(labels) + torch.randperm(len(embedded) - len(labels), generator=generator)[:MAX_PCA_SAMPLES]
        known = embedded[labeled].float()
        segments = known.split([width for width, _ in self.segments], 1)
        deviations = [segment.var(0, correction=0).sum().sqrt().clamp(min=1e-6) for segment in segments]
        scales = [(weight / x).expand(width) for (width, weight), x in zip(self.segments, deviations, strict=True)]
        self.center.copy_(known.mean(0))
        self.scale.copy_(torch.cat(scales))

        # The labeled images determine which of the others are inliers, and those become references too.
        self.ood_detector.fit(self._standardize(known), len(labeled))
        is_inlier = self.ood_detector.select_inliers(self._standardize(embedded[unlabeled])).cpu()
        rows = torch.cat([labeled, unlabeled[is_inlier]])
        self.center.copy_(embedded[rows].float().mean(0))
        self.axes.copy_(_fit_whitening(self._standardize(embedded[rows]).cpu(), self.num_features))
        self.reference_rows.fill_(-1)[: len(rows)] = rows[:REFERENCE_COUNT]
        self.fit_ood_detector(lambda rows: embedded[rows], len(labels))

    def fit_ood_detector(self, embed_rows: Callable[[Tensor], Tensor], labeled_count: int) -> None:
        rows = self.reference_rows[self.reference_rows >= 0].cpu()
        self.ood_detector.fit(self._standardize(embed_rows(rows)), int((rows < labeled_count).sum()))

    def _standardize(self, embedded: Tensor) -> Tensor:
        return (embedded.to(self.center) - self.center) * self.scale


def _interleave_classes(labels: Tensor, generator: torch.Generator) -> Tensor:
    """An order of the images in which every class occurs once before any occurs twice."""
    order = torch.randperm(len(labels), generator=generator)
    order = order[labels[order].argsort(stable=True)]
    rank_in_class = torch.arange(len(labels)) - torch.searchsorted(labels[order], labels[order])
    return order[rank_in_class.argsort(stable=True)]


def _fit_whitening(centered: Tensor, count: int) -> Tensor:
    """The principal axes, each over the root of its singular value. Those outside the data's span are zero."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, values, axes = torch.svd_lowrank(centered, min(count + 16, *centered.shape))
    axes = torch.where(values > 1e-3 * values[0], axes / values.sqrt(), 0)[:, :count]
    return nn.functional.pad(axes, (0, count - axes.shape[1]))
