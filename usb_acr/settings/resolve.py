"""From a config and overrides to validated settings."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

from usb_acr.errors import UserError
from usb_acr.settings import usb_keys
from usb_acr.settings.config_files import Config, ConfigValues, read_config
from usb_acr.settings.registry import (
    DATASETS,
    METHODS,
    NETS,
    NetEntry,
    Registry,
    get_all_keys,
    parse_settings,
    suggest_name,
)
from usb_acr.settings.schema import Settings
from usb_acr.settings.validation import parse_values, raise_errors, validate_combination


def resolve_settings(config: Config, overrides: Mapping[str, Any] = {}, ignored: Collection[str] = ()) -> Settings:
    """`config` is a file, a shipped config's name or a mapping. `overrides` take precedence over it."""
    values, locations = merge_overrides(config, overrides)
    return build_settings({key: value for key, value in values.items() if key not in ignored}, locations)


def merge_overrides(config: Config, overrides: Mapping[str, Any]) -> ConfigValues:
    """The requested values, with USB's keys translated."""
    base, locations = read_config(config)
    base = usb_keys.drop_default_load_path(base)
    if overrides.get("load_path"):
        overrides = {"resume": True, **overrides}
    for alias in usb_keys.ALIASES.keys() & overrides.keys():
        base.pop(usb_keys.ALIASES[alias], None)
    if str(base.get("net")).startswith("timm/") and overrides.get("net", base["net"]) != base["net"]:
        base.pop("img_size", None)  # it was chosen for the other net
    if "num_train_iter" in overrides:
        base = _drop_long_periods(base, overrides["num_train_iter"])
    merged = {**base, **overrides}
    if "algorithm" in merged:  # as in USB, it then trains alone by default
        merged.setdefault("imb_algorithm", None)
    locations = {key: location for key, location in locations.items() if key not in overrides}
    return ConfigValues(usb_keys.translate_keys(merged), locations)


def build_settings(
    values: Mapping[str, Any], locations: Mapping[str, str] = {}, net: NetEntry | None = None
) -> Settings:
    """Derives what `values` omit, and rejects what cannot work. `net` replaces the registry's entry."""

    def find_entry[Entry](registry: Registry[Entry], key: str, name: str) -> Entry:
        try:
            return registry[name]
        except UserError as error:
            raise_errors({key: str(error)}, locations)
            raise

    # None requests the default where that is computed. Elsewhere it is a value, and is validated.
    computed = {key for key, info in get_all_keys().items() if info.field.default is None}
    values = {key: x for key, x in values.items() if not (key in computed and x in (None, "None", ""))}
    values.pop("probe", None)  # the method decides
    if values.get("imb_algorithm") in ("None", ""):
        values["imb_algorithm"] = None
    parsed = parse_values(values, locations)
    method = find_entry(METHODS, "imb_algorithm", parsed["imb_algorithm"] or parsed["algorithm"])
    unused = usb_keys.USB_KEYS - method.options.keys()
    values = {key: value for key, value in {**method.defaults, **values}.items() if key not in unused}
    parsed = parse_values(values, locations) if method.defaults else parsed
    known = [*parsed, *usb_keys.USB_KEYS, *method.options]
    unknown = [key for key in values if key not in known]
    raise_errors({key: f"{key} is not a setting. {suggest_name(str(key), known)}" for key in unknown}, locations)
    dataset = find_entry(DATASETS, "dataset", parsed["dataset"])
    net = net or find_entry(NETS, "net", parsed["net"])

    is_pretrained = net.is_pretrained or bool(parsed["pretrain_path"])
    final = {"num_classes": dataset.class_count, "img_size": net.size, "use_pretrain": is_pretrained, **values}
    final |= {key: option.parse(values.get(key)) for key, option in method.options.items()}
    if parsed["feed"] == "auto":
        final["feed"] = "device" if dataset.load else "usb"
    settings = parse_settings(final | {"probe": method.uses_label_propagation(parse_settings(final))}, provided=values)
    entry_errors = (entry.validate(settings) for entry in (dataset, net, method))
    if message := next(chain(validate_combination(settings, dataset, method), *entry_errors), None):
        raise UserError(message)
    return settings


def _drop_long_periods(base: dict[str, Any], steps: Any) -> dict[str, Any]:
    """Drops the values that fit the config's length, but not the `steps` of an override."""
    traits = {key: info.traits for key, info in get_all_keys().items() if key in base}

    def is_too_long(key: str) -> bool:
        min_steps = traits[key].min_steps
        try:
            config_steps = float(base.get("num_train_iter", "inf"))
            return min_steps is not None and float(steps) < min_steps(float(base[key])) < config_steps
        except (TypeError, ValueError, ZeroDivisionError):
            return False  # validation will report it

    dropped = set(filter(is_too_long, traits))
    dropped |= {key for key in traits if traits[key].depends_on in dropped}
    return {key: value for key, value in base.items() if key not in dropped}
