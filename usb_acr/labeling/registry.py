"""The registry entries of the custom datasets. Every run imports this module, so its imports are deferred."""

from pathlib import Path
from typing import Any

from usb_acr.data.registry import MISSING_DATA
from usb_acr.errors import UserError
from usb_acr.settings.registry import DatasetEntry
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import CUSTOM_DATASETS, IN_MEMORY_DATASET


def _load_dataset(settings: Settings) -> Any:
    if settings.data.dataset == IN_MEMORY_DATASET:
        raise UserError(MISSING_DATA)
    from usb_acr.labeling.dataset import load_collection
    from usb_acr.labeling.sources.layouts import read_directory

    return load_collection(read_directory(Path(settings.data.data_dir)), settings)


def _build_callbacks() -> list[Any]:
    from usb_acr.labeling.rounds import RoundRecorder

    return [RoundRecorder()]


def _render_report(record: Any) -> str:
    from usb_acr.labeling.report import render_report

    return render_report(record)


_ENTRY = DatasetEntry(
    class_count=None,
    load=_load_dataset,
    optional_settings=("horizontal_flip",),
    build_callbacks=_build_callbacks,
    render_report=_render_report,
)
ENTRIES = dict.fromkeys(CUSTOM_DATASETS, _ENTRY)
