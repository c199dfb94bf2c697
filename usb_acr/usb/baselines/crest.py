"""CReST's generations, as epochs of `TrainingLoop`. USB's loop samples a new split for each, and cannot log."""

from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from semilearn.imb_algorithms.crest import crest

from usb_acr.data.data_loader import BatchSpec
from usb_acr.training.metrics import argsort_descending
from usb_acr.usb.baselines.base import BaselineMixin
from usb_acr.usb.hooks import remove_hooks


class CReST(BaselineMixin, crest.CReST):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        remove_hooks(self, lambda hook: type(hook).__name__.startswith("CReST"))  # checkpoints and logging
        self.epochs, self.generation = self.num_gens, 0
        self.promoted: list[list[int]] = [[], []]  # indices among the truly unlabeled images, and labels
        self.state_paths = ("promoted", "DistAlignHook.p_model") if self.pro_dist_align else ("promoted",)
        self.device_loader: Any = self.batch_loader
        self.batch_loader = _GenerationLoader(self)

    def restore_state(self, saved: dict[str, Any]) -> None:
        super().restore_state(saved)
        self.generation = self.epoch

    def begin_epoch(self, steps: range) -> None:
        """Each generation starts from the initial net, with the whole schedule."""
        if self.epoch > self.generation:
            self.promoted, self.generation = self.select_confident(), self.epoch
            self.model.load_state_dict(self.set_model().state_dict())
            self.net = self.model.backbone  # and not the one that was just built
            self.optimizer.state.clear()
        loader, (indices, labels) = self.device_loader, self.promoted
        labeled_count = len(self.source.info.labels)
        promoted = labeled_count + np.array(indices, np.int64)
        loader.labeled_rows = np.concatenate([np.arange(labeled_count), promoted])
        loader.labels[promoted] = loader.labels.new_tensor(labels)
        self.scheduler.steps = len(steps)
        self.scheduler.load_state_dict({"last_epoch": self.it - steps.start})
        self.ema.updates.fill_(self.it - steps.start)
        self.cur_dist_align_t = 1 + (self.dist_align_t - 1) * self.epoch / (self.num_gens - 1)

    def select_confident(self) -> list[list[int]]:
        """The images that join the labeled ones: all of the rarest class, and a falling fraction of the others.

        These are the fractions of USB's `get_split`, which numpy 2 cannot run.
        """
        logits = torch.from_numpy(self.evaluate("eval_ulb", return_logits=True)["eval_ulb/logits"])
        confidences, labels = (part.numpy() for part in logits.softmax(1).max(1))
        order, prior, last = argsort_descending(confidences), self.lb_class_dist, self.num_classes - 1
        selected: list[int] = []
        for rank, label in enumerate(argsort_descending(prior)):
            candidates = order[labels[order] == label]
            fraction = (prior.min() / prior.max()) ** ((last - rank) / last / self.sampling_alpha)
            selected += candidates[: int(fraction * len(candidates))].tolist()
        return [selected, labels[selected].tolist()]


class _GenerationLoader:
    """The device loader samples ahead, and must resample when the labeled images change."""

    def __init__(self, algorithm: CReST) -> None:
        self.loader, self.adapter = algorithm.device_loader, algorithm.adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def iter_specs(self, start: int, stop: int) -> Generator[BatchSpec, None, None]:
        while start < stop:
            end = self.adapter.get_epoch_steps(self.adapter.get_epoch(start)).stop
            yield from self.loader.iter_specs(start, end)
            start = end
