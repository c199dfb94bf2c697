"""From an `ImageCollection` to an `ArrayDataset`: validate, decode, deduplicate, and hold images out."""

import shlex
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from usb_acr.console import print_notice
from usb_acr.data.dataset import ArrayDataset, DatasetInfo, describe_split
from usb_acr.data.sampler import hash_to_uniform
from usb_acr.errors import UserError, translate_memory_errors
from usb_acr.io.cache import Cache
from usb_acr.io.decoding import Source
from usb_acr.io.image_reader import compact_rows, decode_images, describe_source, read_images
from usb_acr.io.lazy_images import decode_lazily
from usb_acr.io.sources import list_sources
from usb_acr.io.storage import ArrayAllocator
from usb_acr.io.view_spec import ViewSpec
from usb_acr.labeling.duplicates import compute_digests, mask_unique
from usb_acr.labeling.sources.collection import ImageCollection, flatten_classes
from usb_acr.labeling.sources.in_memory import list_labeled_images
from usb_acr.settings.schema import Settings


@dataclass(frozen=True, kw_only=True)
class CustomDatasetInfo(DatasetInfo):
    eval_files: list[str]  # this and the next omit the images that are not files
    labeled_files: list[str]
    eval_digests: np.ndarray
    train_digests: np.ndarray  # of the labeled, then the unlabeled images
    selected_mask: np.ndarray  # [L]
    has_rounds: bool  # whether `retrain` can read the images again

    @property
    def labeled_ids(self) -> np.ndarray:
        return self.train_digests[: len(self.labels)]

    @property
    def is_selected(self) -> np.ndarray:
        return self.selected_mask

    def get_mismatch_hint(self, run_directory: Path) -> str:
        next_round = f" For the next round, run: usb-acr retrain {shlex.quote(str(run_directory))}"
        return super().get_mismatch_hint(run_directory) + next_round * self.has_rounds

    def state_dict(self) -> dict[str, Any]:
        has_files = len(self.eval_files) == len(self.eval_labels)
        eval_files = dict(zip(self.eval_files, self.eval_labels.tolist(), strict=True)) if has_files else {}
        digests = {"scored": torch.tensor(self.eval_digests), "trained": torch.tensor(self.train_digests)}
        return super().state_dict() | {"eval_files": eval_files, "digests": digests}


@translate_memory_errors()
def build_reader(labeled: Any, unlabeled: Any, val: Any) -> Callable[[Settings], ArrayDataset]:
    """For the arguments of `usb_acr.train`. The result is picklable if they are."""
    collection = ImageCollection(list_labeled_images(labeled), [] if unlabeled is None else list_sources(unlabeled))
    return partial(load_collection, collection if val is None else replace(collection, val=list_labeled_images(val)))


def load_collection(collection: ImageCollection, settings: Settings) -> ArrayDataset:
    classes, is_lazy = list(collection.labeled), settings.net.uses_label_propagation and settings.net.freeze_backbone
    sources, labels, val_count = _concatenate_splits(collection, settings.data.num_classes)
    # Draft mode would make a file differ from the same pixels in an array.
    spec = replace(ViewSpec.from_settings(settings), drafts=all(isinstance(x, str) for x in sources))
    decoder = partial(decode_lazily, Cache()) if is_lazy else decode_images
    decoded = read_images(sources, spec, ArrayAllocator.from_settings(settings), settings.data.skip_unreadable, decoder)
    readable, digests = decoded.indices, decoded.digests

    # An unreadable image stays marked as used, so that it shifts no source index.
    is_used, is_checked = np.ones(len(sources), bool), _mask_files(sources, collection.checked)[readable]
    is_candidate = is_checked | ~np.isin(digests, digests[is_checked])  # a checked label overrides duplicates
    is_used[readable], candidates = is_candidate, readable[is_candidate]
    names = [describe_source(sources[i], i) for i in candidates]
    is_used[candidates] = mask_unique(digests[is_candidate], labels[candidates], names, classes)
    excluded_digests = compute_digests(collection.excluded, decoded.spec, decoder)
    is_used[leaked := readable[np.isin(digests, excluded_digests) & (readable >= val_count)]] = False
    if len(leaked):
        print_notice(f"{len(leaked)} images duplicate test images or ones of no class, and are excluded.")

    is_selected, is_eval = _mask_files(sources, collection.selected), np.arange(len(sources)) < val_count
    if collection.val is None:
        eligible_labels = np.where(is_used & ~is_selected, labels, -1)[readable]
        is_eval[readable] = mask_held_out(eligible_labels, digests, settings.data.val_share, settings.run.seed)

    # `order` indexes the sources: the evaluation set, the labeled set, and the unlabeled set.
    order = np.flatnonzero(is_used)[np.argsort(~is_eval[is_used], kind="stable")]
    is_readable = np.isin(order, readable)
    source_indices, order = np.flatnonzero(is_readable) - is_eval[is_used].sum(), order[is_readable]
    eval_count, labeled_end = int(is_eval[order].sum()), int((labels[order] >= 0).sum())
    rows, sources, labels = np.searchsorted(readable, order), [sources[i] for i in order], labels[order]
    images = decoded.images[rows] if is_lazy else _reorder_in_place(decoded.images, rows, eval_count)
    _require_every_class(classes, labels[eval_count:labeled_end], "readable labeled image that is not held out")
    unevaluated = [name for label, name in enumerate(classes) if label not in labels[:eval_count]]
    if unevaluated and (eval_count or not is_lazy):  # otherwise the run cross-validates
        print_notice(f"These classes have no validation image, and are not evaluated: {', '.join(unevaluated)}.")

    # A checksum of the files replaces the pixels, which may differ between JPEG decoders.
    checksum = zlib.crc32(digests[rows].tobytes()) if is_lazy else _compute_file_checksum(sources)
    includes_labeled = settings.data.include_lb_to_ulb
    unlabeled_start = eval_count if includes_labeled else labeled_end
    pixels = images[eval_count:labeled_end], images[unlabeled_start:], images[:eval_count]
    info = CustomDatasetInfo(
        classes,
        **describe_split(labels[eval_count:], labeled_end - eval_count, includes_labeled),
        eval_labels=labels[:eval_count],
        content=pixels if checksum is None else (np.array(checksum),),
        views=decoded.spec,
        source_indices=source_indices[eval_count:],
        eval_files=[source for source in sources[:eval_count] if isinstance(source, str)],
        labeled_files=[source for source in sources[eval_count:labeled_end] if isinstance(source, str)],
        eval_digests=digests[rows[:eval_count]],
        train_digests=digests[rows[eval_count:]],
        selected_mask=is_selected[order[eval_count:labeled_end]],
        has_rounds=settings.data.dataset == "folder",
    )
    return ArrayDataset(info, images[eval_count:], images[:eval_count])


def mask_held_out(labels: np.ndarray, digests: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Depends on each image's pixels, so an image stays held out as labels are added. -1 is no label.

    A class keeps all its images if `fraction` of them is less than one, and always keeps at least one.
    """
    hashes, is_held_out = np.ones(len(labels)), np.zeros(len(labels), bool)
    hashes[labels >= 0] = hash_to_uniform(digests[labels >= 0], seed)
    for label in range(labels.max(initial=-1) + 1):
        members = np.flatnonzero(labels == label)
        if fraction * len(members) >= 1:
            is_held_out[members] = hashes[members] < min(fraction, hashes[members].max())
    return is_held_out


def _concatenate_splits(collection: ImageCollection, class_count: int | None) -> tuple[list[Source], np.ndarray, int]:
    """The sources, their labels and the size of val. Among duplicates, val precedes labeled and unlabeled."""
    if len(classes := list(collection.labeled)) < 2:
        raise UserError(f"A classifier needs two classes or more, and the labeled images have {len(classes)}.")
    if class_count not in (None, len(classes)):
        raise UserError(f"The data has {len(classes)} classes, not {class_count}. Leave num_classes out.")
    val, val_labels = flatten_classes(collection.val or {}, classes)
    labeled, train_labels = flatten_classes(collection.labeled, classes)
    _require_every_class(classes, np.array(train_labels), "labeled image")
    labels = np.array([*val_labels, *train_labels, *[-1] * len(collection.unlabeled)], np.int64)
    return [*val, *labeled, *collection.unlabeled], labels, len(val)


def _mask_files(sources: Sequence[Source], files: frozenset[str]) -> np.ndarray:
    return np.array([isinstance(source, str) and source in files for source in sources])


def _reorder_in_place(images: np.ndarray, rows: np.ndarray, head_size: int) -> np.ndarray:
    """`images[rows]`, where `rows[:head_size]` and the rest both increase. Only the head is copied."""
    images, head = compact_rows(images, np.sort(rows)), np.searchsorted(np.sort(rows), rows[:head_size])
    if head_size and head[-1] >= head_size:
        head_images, is_tail = images[head], ~np.isin(np.arange(len(rows)), head)
        compact_rows(images[head[-1] :: -1], np.flatnonzero(is_tail[head[-1] :: -1]))
        images[:head_size] = head_images
    return images


def _compute_file_checksum(sources: list[Source]) -> int | None:
    """None unless every source is a file."""
    if len(paths := [Path(source) for source in sources if isinstance(source, str)]) < len(sources):
        return None
    return reduce(lambda checksum, path: zlib.crc32(path.read_bytes(), checksum), paths, 0)


def _require_every_class(classes: list[str], labels: np.ndarray, description: str) -> None:
    if empty := [name for label, name in enumerate(classes) if label not in labels]:
        raise UserError(f"Class {', '.join(empty)} has no {description}. Add one, or remove the class.")
