"""USB's datasets, nets and algorithms in the registries. Only a name that is not listed imports semilearn."""

import sys
from dataclasses import replace
from typing import Any

from usb_acr.errors import UserError
from usb_acr.settings.registry import DATASETS, METHODS, DatasetEntry, MethodEntry, PluginOption, get_all_keys
from usb_acr.usb import nets  # noqa: F401 (it adds its entries)
from usb_acr.usb.baseline_entries import BASELINES
from usb_acr.usb.startup import import_semilearn

SPLIT_BY_CLASS = {"svhn": 10, "eurosat": 10, "tissuemnist": 8}
OTHER_IMAGE_DATASETS = {"semi_aves": 200, "semi_aves_out": 200, "imagenet": 1000}
NON_IMAGE_DATASETS = {
    "text": ("aclImdb", "ag_news", "amazon_review", "dbpedia", "yahoo_answers", "yelp_review"),
    "audio": ("esc50", "fsdnoisy", "gtzan", "superbks", "superbsi", "urbansound8k"),
}


def get_registered_name(algorithm_class: Any, args: Any) -> str | None:
    """The name under which a run of this class is recorded, even if `args` has none or another."""
    requested = getattr(args, "imb_algorithm", None)
    name, ancestor = next(iter(_list_registered_ancestors(algorithm_class)), (None, None))
    is_combined = requested in BASELINES and name in BASELINES  # like daso+abc
    return requested if is_combined or get_imbalanced_algorithms().get(str(requested)) is ancestor else name


def list_plugin_options() -> list[str]:
    """The keys that the loaded plugins have declared."""
    return [key for name in get_imbalanced_algorithms() for key in METHODS[name].options]


def list_usb_entries() -> list[tuple[str, Any]]:
    """The names and values of the algorithms and nets that USB has, or none if semilearn is not imported."""
    algorithms = dict(getattr(sys.modules.get("semilearn.core.utils"), "ALGORITHMS", {}))
    builders = getattr(sys.modules.get("semilearn.nets"), "__dict__", {})
    return [*algorithms.items(), *get_imbalanced_algorithms().items(), *builders.items()]


def get_imbalanced_algorithms() -> dict[str, Any]:
    """USB's registry, or nothing if semilearn is not imported."""
    return dict(getattr(sys.modules.get("semilearn.core.utils"), "IMB_ALGORITHMS", {}))


def _build_plugin_entry(algorithm_class: Any) -> MethodEntry:
    """It inherits the entry of the algorithm that it derives from."""
    built_in = (pair for pair in _list_registered_ancestors(algorithm_class) if _is_built_in(*pair))
    name, parent = next(built_in, ("fixmatch", None))
    inherited = _read_options(parent)
    declared = {key: option for key, option in _read_options(algorithm_class).items() if option != inherited.get(key)}
    options = {key: option for key, option in declared.items() if key not in get_all_keys()}
    defaults = {key: option.default for key, option in declared.items() if key not in options}
    return replace(METHODS.entries[name], build=None, options=options, defaults=defaults, can_be_recorded=False)


def _read_options(algorithm_class: Any) -> dict[str, PluginOption]:
    arguments = algorithm_class.get_argument() if algorithm_class else ()
    options = (PluginOption(each.name.lstrip("-").replace("-", "_"), each.type, each.default) for each in arguments)
    return {option.key: option for option in options}


def _list_registered_ancestors(algorithm_class: Any) -> list[tuple[str, Any]]:
    """The class and its ancestors that are among USB's imbalanced algorithms, nearest first."""
    names = {each: name for name, each in reversed(get_imbalanced_algorithms().items())}
    # ACR keeps its `default_name` even once a plugin has replaced it in USB's registry.
    pairs = ((names.get(each, vars(each).get("default_name")), each) for each in algorithm_class.__mro__)
    return [(name, each) for name, each in pairs if name]


def _is_built_in(name: str, algorithm_class: Any) -> bool:
    return name in METHODS.entries and algorithm_class.__module__.startswith(("semilearn.", "usb_acr."))


def _find_method(name: str) -> MethodEntry | None:
    if name not in METHODS.entries:
        import_semilearn(required=False)  # a checkout of USB may have further algorithms
    found = get_imbalanced_algorithms().get(name)
    return None if found is None or _is_built_in(name, found) else _build_plugin_entry(found)


def _reject_non_images(name: str) -> None:
    for modality, names in NON_IMAGE_DATASETS.items():
        if name in names:
            raise UserError(f"{name} is {modality} data, and ACR trains on images only. Choose an image dataset.")


@DATASETS.on_first_use
def _add_datasets() -> None:
    for name, class_count in SPLIT_BY_CLASS.items():
        DATASETS.add(name, DatasetEntry(class_count, optional_settings=("ulb_profile",)))
    for name, class_count in OTHER_IMAGE_DATASETS.items():
        DATASETS.add(name, DatasetEntry(class_count, has_fixed_classes=False))
    DATASETS.finders.append(_reject_non_images)


METHODS.entries.update(BASELINES)
METHODS.finders.append(_find_method)
