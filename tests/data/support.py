"""What the tests of the data share."""

import torch

from usb_acr.settings.registry import DATASETS
from usb_acr.settings.resolve import resolve_settings

MINIMAL_RUN = {"num_train_iter": 2, "batch_size": 2, "device": "cpu"}


def load_dataset(config, **overrides):
    settings = resolve_settings(config, overrides)
    return DATASETS[settings.data.dataset].load(settings)


def to_channels_first(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2)
