"""Converts what earlier releases stored to the current format, at load. No other module knows a version."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from usb_acr.errors import UserError

FORMAT_VERSION = 4
# Documented keys that every checkpoint has, though only some methods and datasets fill them.
_DEFAULTS = {"temperature": None, "out_of_fold": None, "cross_validated": None}
_DEFAULTS_BY_DATASET: dict[str, Any] = {"eval_files": {}, "digests": {}}
_REMOVED_SETTINGS = "legacy_reading", "legacy_scoring"
# Releases up to 0.3 accepted these above the run's length, which has the same effect.
_PERIOD_KEYS = {"acr": "acr_warmup_steps", "simpro": "simpro_period"}
_FORMAT_1_PREPROCESSING = {"resize": "crop", "drafts": True, "levels": None}
# Parts of the state dicts' keys under label propagation, up to format 3 and since.
_RENAMED_TENSORS = {
    "novelty.references": "ood_detector.references",
    "novelty.vacant": "ood_detector.padding",
    "novelty.fence": "ood_detector.threshold",
    "backbone.centre": "backbone.center",
    "copies.": "fold_heads.",
    "taught": "pseudo_labels",
}


def migrate_config(values: Mapping[str, Any], is_stored: bool = True) -> dict[str, Any]:
    """`is_stored` is false for a user's config, which may be a copy of a run's."""
    migrated = {key: value for key, value in values.items() if key not in _REMOVED_SETTINGS}
    is_old = is_stored and ("legacy_reading" in values or "resize" not in values)  # formats 2 and 3, or 1
    if is_old and (key := _PERIOD_KEYS.get(str(values.get("imb_algorithm")))):
        with suppress(KeyError, TypeError, ValueError):
            migrated[key] = min(migrated[key], migrated["num_train_iter"], key=float)
    return migrated


def stamp_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return {**_DEFAULTS, **_DEFAULTS_BY_DATASET, **checkpoint, "format_version": FORMAT_VERSION}


def migrate_checkpoint(checkpoint: Any, path: Path) -> dict[str, Any]:
    """A run that can be used but not resumed gets the key `resume_error`, with the reason."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by usb_acr. Choose another save_name, which preserves it.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, above this release's {FORMAT_VERSION}. Upgrade usb_acr.")
    if version == FORMAT_VERSION:
        return checkpoint
    # Format 1 has a layout only in a baseline's run.
    missing = {"layout": {"net": "backbone.", "head": "balanced."}, "scored_output": "logits"}
    migrated = stamp_checkpoint({**missing, "pseudo_labels": 0, "aim_run_hash": None, "plugins": None, **checkpoint})
    settings = checkpoint["settings"]
    migrated["settings"] = migrate_config(settings)
    migrated["views"] = checkpoint["views"] and _FORMAT_1_PREPROCESSING | checkpoint["views"]
    for name in ("model", "ema_model", "acr") if settings.get("probe") else ():
        migrated[name] = {_rename_tensor(key): tensor for key, tensor in checkpoint[name].items()}
    # A run on a caller's data loaders has no split, and never depended on how images are read.
    has_custom_images = settings["dataset"] in ("folder", "custom") and len(checkpoint["split"]["labeled"])
    if has_custom_images and any(settings.get(key, True) for key in _REMOVED_SETTINGS):
        migrated["resume_error"] = "release 0.1 or 0.2 started it, and read and split images differently"
    return migrated


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 had neither intervals nor cross-validation."""
    return {"balanced_accuracy_interval": None, "scored_by": "held-out images", **results}


def migrate_image_records(records: dict[str, Any]) -> dict[str, Any]:
    """`records` is the content of images.json, which exists since format 3."""
    if "judged" not in records:
        return records
    names = {"judged": "predictions", "guess": "prediction", "is_scored": "is_evaluated"}

    def rename_keys(values: dict[str, Any]) -> dict[str, Any]:
        return {names.get(key, key): value for key, value in values.items()}

    predictions = [rename_keys(record) for record in records["judged"]]
    return rename_keys(records) | {"settings": migrate_config(records["settings"]), "predictions": predictions}


def _rename_tensor(key: str) -> str:
    for old, new in _RENAMED_TENSORS.items():
        key = f".{key}".replace(f".{old}", f".{new}")[1:]
    return key
