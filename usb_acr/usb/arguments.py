"""Converting between the settings and the `args` that USB's code takes."""

from argparse import Namespace
from typing import Any

from usb_acr.settings.config_files import ConfigValues
from usb_acr.settings.registry import DATASETS, METHODS, NETS, NetEntry, get_all_keys
from usb_acr.settings.resolve import build_settings, merge_overrides
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import IN_MEMORY_DATASET
from usb_acr.settings.usb_keys import FIXED_VALUES, USB_KEYS
from usb_acr.training.distributed import get_world_size

# What USB's base classes read besides the settings. `precision` replaces `amp`.
CONSTANTS = {"resume": True, "amp": False, "T": 0.5, **{key: value for key, (value, _) in FIXED_VALUES.items()}}


def build_args(settings: Settings, /, **extra: Any) -> Namespace:
    runtime = {"lb_dest_len": 0, "ulb_dest_len": 0, "distributed": get_world_size() > 1}  # no data is loaded yet
    return Namespace(**{**extra, **CONSTANTS, **settings.to_dict(), **runtime})


def parse_args(args: Namespace, imb_algorithm: str | None) -> Settings:
    """Ignores any further attribute. The caller provides the net, so that may have any name."""
    method = METHODS[imb_algorithm or getattr(args, "algorithm", "fixmatch")]
    known = {*get_all_keys(), *USB_KEYS, *method.options}
    values = {key: value for key, value in vars(args).items() if key in known}
    unlisted = NetEntry(lambda settings: NETS[settings.net.name].builder(settings))
    net = NETS.get(values.get("net", "wrn_28_2")) or unlisted
    return build_tutorial_settings(merge_overrides(values, {"imb_algorithm": imb_algorithm}), net)


def build_tutorial_settings(config: ConfigValues, net: NetEntry | None = None) -> Settings:
    """As in USB's tutorials, an unknown dataset name stands for data loaders that the caller provides."""
    dataset = {} if DATASETS.get(config.values.get("dataset", "cifar10")) else {"dataset": IN_MEMORY_DATASET}
    return build_settings(config.values | dataset, config.locations, net)


class LazyArgs(Namespace):
    """Computes a derived setting when it is read, so that it follows changes to the others."""

    def __init__(self, settings: Settings) -> None:
        derived = {"probe", *(key for key, info in get_all_keys().items() if info.traits.is_derived)}
        values = vars(build_args(settings)) | ({} if "feed" in settings.provided_keys else {"feed": "auto"})
        super().__init__(**{key: x for key, x in values.items() if key not in derived - settings.provided_keys})

    def __getattr__(self, name: str) -> Any:
        if name not in get_all_keys():
            raise AttributeError(name)
        return parse_args(self, self.imb_algorithm).to_dict()[name]
