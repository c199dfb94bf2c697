"""The keys of USB's configs that are not settings of this package."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from usb_acr.console import print_notice
from usb_acr.errors import UserError

# These cannot affect a run on images. Runs always resume and are never overwritten, `precision` replaces
# `amp`, and the backend follows from the device.
IGNORED_KEYS = {
    *("overwrite", "amp", "use_amp", "dist_backend", "T", "max_length", "max_length_seconds", "sample_rate"),
    *("simis_la", "c", "distributed", "lb_dest_len", "ulb_dest_len", "ulb_samples_per_class"),
}
# The only supported value of each key, and the reason.
FIXED_VALUES = {
    "hard_label": (True, "every method's pseudo-labels are hard here"),
    "use_cat": (True, "all views pass through the net together"),
    "net_from_name": (False, "torchvision's nets do not give the features that the balanced head needs"),
    "train_sampler": ("RandomSampler", "ACR's adjustments assume that images are sampled uniformly"),
}
ALIASES = {"clip": "clip_grad"}  # USB's shipped configs misspell it
USB_KEYS = IGNORED_KEYS | {"resume", *FIXED_VALUES, *ALIASES}
SHORT_FLAGS = {
    **{"save_name": "-sn", "overwrite": "-o", "num_labels": "-nl", "batch_size": "-bsz", "dataset": "-ds"},
    **{"algorithm": "-alg", "imb_algorithm": "-imb_alg", "num_classes": "-nc", "dist_url": "-du"},
}


def translate_keys(values: dict[str, Any]) -> dict[str, Any]:
    """The same request in this package's keys. Ignored keys stay, as a plugin may give one a meaning."""
    for key, (supported, reason) in FIXED_VALUES.items():
        if key in values and not _parses_to(values[key], supported):
            raise UserError(f"{key} is {values[key]}, but {reason}. Set it to {supported}, or leave it out.")
    aliased = {key: values[alias] for alias, key in ALIASES.items() if alias in values}
    translated = aliased | {key: x for key, x in values.items() if key not in USB_KEYS - IGNORED_KEYS}
    return translated | {"load_path": None} if _parses_to(values.get("resume"), False) else translated


def drop_default_load_path(values: dict[str, Any]) -> dict[str, Any]:
    """USB's configs point `load_path` at their own run's checkpoint, whether or not it exists.

    That only requests resumption, which is the default, and must not follow the run to another `save_name`.
    """
    path = Path(str(values.get("load_path")))
    is_same_run = path.parent == Path(str(values.get("save_dir")), str(values.get("save_name")))
    if path.name != "latest_model.pth" or (path.exists() and not is_same_run):
        return values
    if not is_same_run:  # as in a copy of such a config with only its save_name changed
        print_notice(f"The config's load_path, {path}, does not exist, and is not used.")
    return {**values, "load_path": None}


def _parses_to(value: Any, expected: object) -> bool:
    try:
        return TypeAdapter(type(expected)).validate_python(value) == expected
    except ValidationError:
        return False
