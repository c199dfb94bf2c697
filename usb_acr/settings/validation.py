"""Validation errors: of single values, and of combinations that no one dataset, net or method is about."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from usb_acr.errors import UserError
from usb_acr.settings.registry import DatasetEntry, MethodEntry, get_method_sections
from usb_acr.settings.schema import SHARED_SECTIONS, Settings

# Far above any real run. Beyond them, a run would hang or swap before it failed.
LIMITS = {
    **{"batch_size": 16_384, "uratio": 64, "eval_batch_size": 65_536, "num_workers": 256},
    **{"num_classes": 100_000, "num_train_iter": 10**9, "world_size": 4096},
}


def raise_errors(messages: Mapping[str, str], locations: Mapping[str, str]) -> None:
    """Raises the `messages` of some keys, if there are any, each after its key's location in a file."""
    if lines := [f"{locations[key]}: {text}" if key in locations else text for key, text in messages.items()]:
        raise UserError("\n".join(lines)) from None


def parse_values(values: Mapping[str, Any], locations: Mapping[str, str]) -> dict[str, Any]:
    """Every key's typed value or default, with None for those that are to be derived."""
    parsed: dict[str, Any] = {}
    errors: dict[str, str] = {}
    for section in *SHARED_SECTIONS.values(), *get_method_sections():
        try:
            parsed |= section.model_validate(values).model_dump(by_alias=True)
        except ValidationError as error:
            errors |= {str(each["loc"][0]): _format_error(each) for each in error.errors()}
    # The config of an unsupported algorithm has further invalid values, which would hide the cause.
    raise_errors({"algorithm": errors["algorithm"]} if "algorithm" in errors else errors, locations)
    for key, limit in LIMITS.items():
        if (parsed[key] or 0) > limit:
            raise_errors({key: f"{key} is {parsed[key]:,}, and the limit is {limit:,}. Lower it."}, locations)
    return parsed


def validate_combination(settings: Settings, dataset: DatasetEntry, method: MethodEntry) -> Iterator[str]:
    data, views, net, hardware = settings.data, settings.views, settings.net, settings.hardware
    if dataset.has_fixed_classes and dataset.class_count not in (None, data.num_classes):
        yield f"{data.dataset} has {dataset.class_count} classes, not {data.num_classes}. Leave num_classes out."
    if views.feed == "device" and not dataset.load:
        yield f"The device loader cannot read {data.dataset}. Set feed to usb."
    requested = {"horizontal_flip": not views.horizontal_flip, "ulb_profile": settings.split.ulb_profile}
    requested |= {"eval_split": data.eval_split != "test", "labeled_share": bool(data.labeled_share)}
    for key, is_requested in requested.items():
        if is_requested and key not in dataset.optional_settings:
            yield f"{key} does not apply to {data.dataset}. Leave {key} out."
    if net.freeze_backbone and not net.use_pretrain:
        yield "freeze_backbone would freeze random weights. Use a pretrained net, or set it to false."
    if net.freeze_backbone and views.feed == "usb":
        yield "freeze_backbone needs the device loader. Set feed to device, with a dataset that it reads."
    if settings.optim.warmup_steps >= settings.optim.steps:
        yield "num_warmup_iter must be less than num_train_iter, or the learning rate never reaches lr."
    if hardware.rank >= hardware.world_size:
        yield "rank is this node's index, so it must be less than world_size."
    name, base = settings.method.name, settings.method.algorithm
    if base not in method.bases:
        yield f"{name} builds on {' or '.join(method.bases)}. For {base} alone, set imb_algorithm to None."
    if (hardware.compile or hardware.cuda_graph) and not method.is_capturable(base):
        yield (
            f"{name if base == 'fixmatch' else base} cannot be compiled or captured, as its step branches in "
            "Python. Set compile and cuda_graph to false."
        )


def _format_error(error: Any) -> str:
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{error['loc'][0]} cannot be {error['input']!r}: {reason}{'' if reason[-1] in '.?' else '.'}"
