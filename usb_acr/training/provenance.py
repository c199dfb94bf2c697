"""What produced a run: library versions, hardware, and the code of its plugins. It imports no torch."""

import platform
from contextlib import suppress
from importlib import metadata
from typing import Any, NamedTuple

from usb_acr.settings.schema import Settings

PACKAGES = "usb_acr", "semilearn", "torch", "torchvision", "timm", "numpy", "pillow"


class Plugin(NamedTuple):
    location: str  # a file's absolute path, or a module's name
    name: str
    digest: str  # of its source, and of the sibling modules that it imports
    added_names: set[str]  # of methods, nets and datasets
    replaced_names: set[str]


PluginDigests = dict[str, dict[str, str]]  # under `extensions` and `patches`, each plugin's name and digest

loaded_plugins: list[Plugin] = []


def get_plugin_digests(settings: Settings) -> PluginDigests:
    """Of the loaded plugins that a run uses. One that registers nothing is a patch of every run."""
    names = {settings.method.name, settings.method.algorithm, settings.net.name, settings.data.dataset}
    extensions = [x for x in loaded_plugins if x.added_names & names]
    patches = [x for x in loaded_plugins if x.replaced_names & names or not x.added_names | x.replaced_names]
    return {"extensions": {x.name: x.digest for x in extensions}, "patches": {x.name: x.digest for x in patches}}


def list_changed_plugins(stored: PluginDigests | None, settings: Settings) -> list[str]:
    """A plugin is identified by its code, so it may be moved or renamed. None: the run recorded no digests."""
    current, changed = get_plugin_digests(settings), set[str]()
    for kind, old in (stored or {}).items():
        # A run cannot work without its extension, so one that is absent was imported in Python, without a digest.
        if kind == "patches" or (old and current[kind]):
            digests = set(old.values()) ^ set(current[kind].values())
            changed |= {name for name, digest in (*old.items(), *current[kind].items()) if digest in digests}
    return sorted(changed)


def describe_provenance(settings: Settings, hardware: dict[str, Any]) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # a checkout that is not installed
            versions[package] = metadata.version(package)
    plugins = {name: digest for group in get_plugin_digests(settings).values() for name, digest in group.items()}
    return {"versions": versions, "hardware": {**hardware, "system": platform.platform()}, "plugins": plugins}
