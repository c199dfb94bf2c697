"""Images with identical pixels. Each counts once, and none is both evaluated and trained on."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from usb_acr.console import print_notice, track_images
from usb_acr.io.decoding import Source
from usb_acr.io.image_reader import STREAM_CHUNK_SIZE, Decoder, ReadRequest
from usb_acr.io.view_spec import ViewSpec


def mask_unique(digests: np.ndarray, labels: np.ndarray, names: list[str], classes: list[str]) -> np.ndarray:
    """True for the first occurrence of each image, unless its labels conflict. -1 is no label."""
    occurrences: dict[int, list[int]] = defaultdict(list)
    for i, digest in enumerate(digests.tolist()):
        occurrences[digest].append(i)
    is_kept, conflicts = np.ones(len(digests), bool), []
    for indices in (indices for indices in occurrences.values() if len(indices) > 1):
        is_kept[indices[1:]] = False
        if len(first := sorted({labels[i]: i for i in reversed(indices) if labels[i] >= 0}.values())) > 1:
            is_kept[indices[0]] = False
            conflicts.append(" and ".join(f"{names[i]} ({classes[labels[i]]})" for i in first))
    if conflicts:
        print_notice("\n  ".join([f"{len(conflicts)} images have two classes, and are excluded:", *conflicts]))
    if duplicate_count := len(digests) - len(occurrences):
        print_notice(f"{duplicate_count} images are duplicates of others. Each image counts once.")
    return is_kept


def compute_digests(sources: Sequence[Source], spec: ViewSpec, decoder: Decoder) -> list[int]:
    """Of the readable sources."""
    digests = []
    with track_images("Finding duplicates of test images", len(sources)) as bar:
        for start in range(0, len(sources), STREAM_CHUNK_SIZE):
            request = ReadRequest(sources[start : start + STREAM_CHUNK_SIZE], spec, on_progress=bar.update)
            digests += decoder(request).digests.tolist()
    return digests
