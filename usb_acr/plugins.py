"""Importing the files and modules that `--plugin` names. A config or a checkpoint never imports one."""

import hashlib
import sys
from collections.abc import Iterable
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from usb_acr.errors import UserError
from usb_acr.settings.registry import DATASETS, METHODS, NETS
from usb_acr.training.provenance import Plugin, loaded_plugins
from usb_acr.usb.registry import list_usb_entries
from usb_acr.usb.startup import import_semilearn


def get_plugin_locations() -> list[str]:
    """For the processes that this one starts, which import them too."""
    return [plugin.location for plugin in loaded_plugins]


def load_plugins(plugins: Iterable[str]) -> None:
    for plugin in plugins:
        path = Path(plugin).expanduser().absolute()
        is_file = path.suffix == ".py" or path.is_file()
        if (location := str(path) if is_file else plugin) not in get_plugin_locations():
            import_semilearn(required=False)  # more quickly and quietly than the plugin would
            # As under `python FILE` or `python -m MODULE`, it can import its siblings.
            sys.path.append(str(path.parent if is_file else Path.cwd()))
            previous = _list_entries()
            module = _import_file(path) if is_file else _import_module(plugin)
            previous_ids = {(name, id(entry)) for name, entry in previous}
            names = {name for name, entry in _list_entries() if (name, id(entry)) not in previous_ids}
            added = names - {name for name, _ in previous}
            loaded_plugins.append(Plugin(location, path.name, _compute_digest(module), added, names - added))


def _list_entries() -> list[tuple[str, Any]]:
    return [*METHODS.entries.items(), *NETS.entries.items(), *DATASETS.entries.items(), *list_usb_entries()]


def _compute_digest(plugin: ModuleType) -> str:
    """Covers its source, and that of the imported modules of its package or, if it has none, of its directory."""
    if not plugin.__file__:  # a namespace package has no source
        return ""
    files = {path := Path(plugin.__file__)}
    for name, module in list(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if file and package not in ("usb_acr", "semilearn"):  # a plugin may lie beside their checkouts
            is_sibling = Path(file).with_suffix("").is_relative_to(path.parent / package)
            if package == plugin.__name__.partition(".")[0] or (is_sibling and "site-packages" not in path.parts):
                files.add(Path(file))
    return hashlib.sha256(b"\0".join(sorted(file.read_bytes() for file in files))).hexdigest()


def _import_file(path: Path) -> ModuleType:
    """Under a unique name, as a file such as abc.py must not shadow another module."""
    spec = util.spec_from_file_location(f"usb_acr_plugin_{len(loaded_plugins)}_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"The plugin {path} is not a Python file. Check the path.")
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    try:
        found = all(map(str.isidentifier, name.split("."))) and util.find_spec(name)
    except ModuleNotFoundError:
        found = None
    if not found:
        raise UserError(f"The plugin {name} is neither a file nor a module. Check the path or the name.")
    return import_module(name)
