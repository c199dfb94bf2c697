"""The images of a custom dataset, listed but not yet decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from usb_acr.errors import UserError
from usb_acr.io.class_names import find_class_index
from usb_acr.io.decoding import Source

ImagesByClass = Mapping[str, Sequence[Source]]
LabeledSources = tuple[list[Source], list[int]]


@dataclass(frozen=True)
class ImageCollection:
    labeled: ImagesByClass = field(default_factory=dict)  # in class order
    unlabeled: Sequence[Source] = ()
    val: ImagesByClass | None = None  # None: some of the labeled images are held out
    test: ImagesByClass = field(default_factory=dict)  # a table's test rows, which only `eval` reads
    excluded: Sequence[Source] = ()  # test images and those of no class. Their duplicates are excluded too
    selected: frozenset[str] = frozenset()  # the annotated files that were not sampled at random
    checked: frozenset[str] = frozenset()  # the files whose label an annotation confirmed or corrected


def get_labels_by_path(*splits: ImagesByClass | None) -> dict[str, str]:
    return {str(path): name for split in splits for name, paths in (split or {}).items() for path in paths}


def flatten_classes(images: ImagesByClass, classes: Sequence[str]) -> LabeledSources:
    """The images in class order, and their indices in `classes`, of which `images` may lack some."""
    indices = {name: find_class_index(name, classes) for name in images if images[name]}
    if unknown := [name for name, index in indices.items() if index is None]:
        raise UserError(
            f"The images to evaluate have the class {', '.join(unknown)}, which this run has no label of. "
            "Check the spelling, move those images away, or train with labels of that class."
        )
    ordered = sorted((index, name) for name, index in indices.items() if index is not None)
    pairs = [(image, index) for index, name in ordered for image in images[name]]
    return [image for image, _ in pairs], [index for _, index in pairs]
