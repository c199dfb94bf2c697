"""Predicting with a trained run, and evaluating it on its benchmark."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from usb_acr.data.augmentation.augmenter import Augmenter
from usb_acr.data.feature_loader import BACKBONE_BATCH_SIZE
from usb_acr.errors import UserError
from usb_acr.inference.classifier import restore_classifier
from usb_acr.inference.prediction import Prediction
from usb_acr.io.cache import Cache
from usb_acr.io.decoding import Source
from usb_acr.io.image_reader import STREAM_CHUNK_SIZE, DecodedImages, Decoder, decode_images, stream_images
from usb_acr.io.lazy_images import decode_lazily
from usb_acr.io.sources import list_sources
from usb_acr.io.view_spec import ViewSpec
from usb_acr.methods.label_propagation.cross_validation import CrossValidationMetrics
from usb_acr.methods.label_propagation.feature_extractor import FeatureExtractor
from usb_acr.methods.label_propagation.probe import Probe
from usb_acr.settings.registry import DATASETS, parse_settings
from usb_acr.training.checkpoint import Checkpoint
from usb_acr.training.evaluator import evaluate_model
from usb_acr.training.hardware import Hardware
from usb_acr.training.metrics import ClassificationMetrics
from usb_acr.usb.startup import import_semilearn

Outputs = dict[str, Tensor]

TRAINING_STATE = "model", "ema_model", "optimizer", "acr", "pseudo_labels"  # large, and not needed after loading


class Predictor:
    """A trained classifier. `module` gives the `logits` of the head that was evaluated."""

    def __init__(self, saved: Checkpoint, hardware: Hardware, path: Path) -> None:
        if saved["views"] is None:
            raise UserError("This run preprocessed its images with a custom transform. Use Trainer.predict.")
        self.metadata = {key: value for key, value in saved.items() if key not in TRAINING_STATE}
        self.classes: list[str] = saved["classes"]
        self.settings, self.hardware, self.path = parse_settings(saved["settings"]), hardware, path
        self.spec, is_frozen = ViewSpec(**saved["views"]), self.settings.net.freeze_backbone
        self.module = restore_classifier(saved, self.settings).requires_grad_(False).eval()
        hardware.move_to_device(self.module)
        self._augmenter = Augmenter(self.spec).to(hardware.device)
        self._batch_size = BACKBONE_BATCH_SIZE if is_frozen else self.settings.run.eval_batch_size
        self.probe = next((each for each in self.module.modules() if isinstance(each, Probe)), None)
        cache = Cache() if self.probe and is_frozen else None
        self.decoder: Decoder = partial(decode_lazily, cache) if cache else decode_images
        self.extractor = self.probe and FeatureExtractor(self.probe, self._augmenter, hardware, cache)

    def predict(self, images: Any, skip_unreadable: bool = False) -> list[Prediction]:
        """Classifies images, and returns their predictions in order.

        Args:
            images: A file, a directory, encoded bytes, an open file, a Pillow image, an array [H, W] or
                [H, W, C], a tensor [C, H, W], a batch or list of these, or a dataset. Values are integers from
                0 to 255 or floats from 0 to 1, and are not normalized.
            skip_unreadable: Leave out the images that cannot be read, and list them in a notice.

        Raises:
            UserError: There is no image, or one cannot be read.

        Example:
            >>> (prediction,) = model.predict("photo.jpg")
        """
        return list(self.stream(images, skip_unreadable))

    def stream(self, images: Any, skip_unreadable: bool = False) -> Iterator[Prediction]:
        """Like `predict`, with the same `images` and `skip_unreadable`, but in constant memory.

        Raises:
            UserError: As `predict` does, but possibly only after the readable images have been yielded.

        Example:
            >>> unknown = [each.path for each in model.stream("my_images/unlabeled") if each.unknown]
        """
        if isinstance(images, Iterator) and not hasattr(images, "read"):
            while chunk := list(islice(images, STREAM_CHUNK_SIZE)):
                yield from self.stream(chunk, skip_unreadable)
            return
        sources = list_sources(images)
        for decoded, out in self.iter_outputs(sources, skip_unreadable):
            columns = decoded.indices, *out["logits"].softmax(1).topk(2), out["unknown"]
            for i, (best, second), labels, unknown in zip(*(x.tolist() for x in columns), strict=True):
                path = source if isinstance(source := sources[i], str) else None
                yield Prediction(path, self.classes[labels[0]], best, self.classes[labels[1]], second, unknown=unknown)

    def probabilities(self, images: Any) -> np.ndarray:
        """The class probabilities [N, C] of `images`, which it takes and rejects as `predict` does.

        Example:
            >>> indices = model.probabilities(["cat.jpg", "dog.jpg"]).argmax(1)
        """
        logits = [out["logits"] for _, out in self.iter_outputs(list_sources(images), skip_unreadable=False)]
        return torch.cat(logits).softmax(1).numpy()

    def get_cross_validation(self) -> CrossValidationMetrics | None:
        return CrossValidationMetrics.from_checkpoint(self.metadata)

    def evaluate_benchmark(self, data_dir: Any = None) -> ClassificationMetrics:
        """The metrics on a built-in dataset's evaluation set. `data_dir` is its new location, if it has moved."""
        settings = self.settings.replace(data_dir=data_dir) if data_dir else self.settings
        if load_eval_set := DATASETS[settings.data.dataset].load_eval_set:
            images, labels = load_eval_set(settings)
            return ClassificationMetrics(self._compute_outputs(images)["logits"], torch.from_numpy(labels))
        import_semilearn()
        from usb_acr.usb.datasets import iter_eval_batches

        return evaluate_model(self.module, self.hardware, iter_eval_batches(settings), "logits", is_sharded=False)

    def iter_outputs(self, sources: Sequence[Source], skip_unreadable: bool) -> Iterator[tuple[DecodedImages, Outputs]]:
        """`module`'s outputs and `unknown` on the CPU, by chunk of `sources`. `skip_unreadable` is `predict`'s."""
        chunk_size = self._batch_size * math.ceil(STREAM_CHUNK_SIZE / self._batch_size)
        for decoded in stream_images(sources, self.spec, skip_unreadable, self.decoder, chunk_size):
            yield decoded, self._compute_outputs(decoded.images)

    def _compute_outputs(self, images: Any) -> Outputs:
        inputs: Iterable[Tensor]
        if self.extractor:
            inputs = [self.extractor.probe.project_in_chunks(self.extractor(images))]
        else:
            batches = (each.to(self.hardware.device) for each in torch.from_numpy(images).split(self._batch_size))
            inputs = (self._augmenter.normalize(batch.permute(0, 3, 1, 2)) for batch in batches)
        parts = [self.hardware.run_inference(self.module, each) for each in inputs]
        out = {name: torch.cat([part[name].float().cpu() for part in parts]) for name in parts[0]}
        return out | {"unknown": out.get("ood_score", torch.zeros(len(out["logits"]))) > 0}
