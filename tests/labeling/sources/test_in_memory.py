"""Labels that a caller provides in Python."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import ImageFolder

from usb_acr import UserError
from usb_acr.labeling.sources.in_memory import list_labeled_images


class ReversedDataset(Dataset):
    def __init__(self, inner, length=None):
        self.inner, self.length = inner, length or len(inner)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.inner[-1 - index]


def count_by_class(labeled):
    return {name: len(images) for name, images in list_labeled_images(labeled).items()}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["cat", "cat ", b"cat", "dog"], {"cat": 3, "dog": 1}),
        ([1, 1.0, "1", 10], {"1": 3, "10": 1}),
        (np.eye(3)[[0, 2, 2, 2]], {"0": 1, "2": 3}),
        (torch.tensor([[10], [2], [2], [2]]), {"2": 3, "10": 1}),
    ],
)
def test_labels_are_normalized(labels, expected):
    assert list(count_by_class((np.zeros((4, 8, 8)), labels)).items()) == list(expected.items())


@pytest.mark.parametrize(("labels", "message"), [(["Cat", "cat"], "only in case"), ([[1, 1], [0, 1]], "one-hot")])
def test_ambiguous_labels_are_rejected(labels, message):
    with pytest.raises(UserError, match=message):
        list_labeled_images((np.zeros((2, 8, 8)), labels))


def test_class_names_are_traced_through_any_wrapper(tmp_path):
    for intensity in range(12):  # as text, 10 sorts before 2
        (tmp_path / str(intensity)).mkdir()
        Image.new("L", (4, 4), intensity).save(tmp_path / str(intensity) / "a.png")
    full, renumbered = ImageFolder(tmp_path), ImageFolder(tmp_path)
    renumbered.samples = [(path, label - 5) for path, label in renumbered.samples[5:]]
    for dataset in (
        Subset(Subset(full, range(11, -1, -1)), range(9)),
        ReversedDataset(Subset(full, range(2, 9))),
        ReversedDataset(full, 8),
        Subset(full, range(5)) + renumbered,
        ConcatDataset([Subset(full, [2, 3]), full]),
        ImageFolder(tmp_path, target_transform=lambda label: 11 - label),
        ImageFolder(tmp_path, target_transform=lambda label: torch.eye(12)[label]),
    ):
        classes = list_labeled_images(dataset)
        assert len(classes) > 6
        assert all(str(images[0]().getpixel((0, 0))[0]) == name for name, images in classes.items())
    assert count_by_class(ImageFolder(tmp_path, target_transform=lambda label: label % 2)) == {"0": 6, "1": 6}
