"""The built-in datasets."""

from usb_acr.errors import UserError
from usb_acr.settings.registry import DATASETS, DatasetEntry
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import IN_MEMORY_DATASET

__all__ = ["DATASETS", "MISSING_DATA", "DatasetEntry"]

MISSING_DATA = (
    "The dataset custom comes from Python. Give usb_acr.train the images, or set num_classes and give "
    "Trainer.fit the data loaders."
)


def _reject_missing_data(_: Settings) -> None:
    raise UserError(MISSING_DATA)


@DATASETS.on_first_use
def _add_datasets() -> None:
    from usb_acr.data.readers import cifar, digits, imagenet127, stl10

    DATASETS.entries.update(cifar.ENTRIES | digits.ENTRIES | imagenet127.ENTRIES | stl10.ENTRIES)
    DATASETS.add(IN_MEMORY_DATASET, DatasetEntry(None, _reject_missing_data, optional_settings=("horizontal_flip",)))
