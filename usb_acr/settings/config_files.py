"""Finding and reading config files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from usb_acr.errors import UserError
from usb_acr.migration import migrate_config
from usb_acr.settings.registry import suggest_name

Config = str | os.PathLike[str] | Mapping[str, Any]

# config/ is inside the installed package, and beside the package in a checkout.
_DIRECTORY = next(path / "config" for path in Path(__file__).parents[1:3] if (path / "config").is_dir())
SHIPPED_CONFIGS = {path.stem: path for path in sorted(_DIRECTORY.glob("*.yaml"))}
DEFAULT_CONFIG = "acr_digits"
RUN_CONFIG_HEADER = b"# Every setting of this run, as usb_acr resolved it.\n"
MAX_BYTES = 2**20
_SYNTAX_HINT = "Write each line as `key: value`."


class ConfigValues(NamedTuple):
    """A file's values stay text, like flags, so that a setting's type decides what `5e-4` or `007` means."""

    values: dict[str, Any]
    locations: dict[str, str]  # the file and line of each key, for messages


def find_config(config: str | os.PathLike[str]) -> Path:
    """A file; else a shipped config, named as `acr_digits`, `acr_digits.yaml` or `config/acr_digits.yaml`."""
    path = Path(config).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if path.stem in SHIPPED_CONFIGS and path.parent in (Path(), Path("config")):
        return SHIPPED_CONFIGS[path.stem]
    hint = suggest_name(path.stem, SHIPPED_CONFIGS)
    raise UserError(f"{config} is neither a file nor a shipped config. {hint}")


def read_config(config: Config) -> ConfigValues:
    """A file's name is the default `save_name`. Nothing else depends on its path."""
    if isinstance(config, Mapping):
        return ConfigValues(migrate_config(config, is_stored=False), {})
    if (path := find_config(config)).stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, which is too large for a config.")
    values, locations = _parse_yaml(content := path.read_bytes(), path)
    values = migrate_config(values, is_stored=content.startswith(RUN_CONFIG_HEADER))
    return ConfigValues({"save_name": path.stem, **values}, locations)


def parse_none(text: str) -> str | None:
    return None if text.strip().lower() in ("none", "null", "~", "") else text.strip()


def _parse_yaml(content: bytes, path: Path) -> ConfigValues:
    """Composes nodes only, so no YAML tag can construct an object."""
    try:
        document = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
        lines = " to ".join(dict.fromkeys(str(mark.line + 1) for mark in marks))
        raise UserError(f"{path}, line {lines}: {error.problem}. {_SYNTAX_HINT}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply. {_SYNTAX_HINT}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if not isinstance(document, yaml.MappingNode):
        raise UserError(f"{path}, line 1: no settings found. {_SYNTAX_HINT}")

    values, locations = config = ConfigValues({}, {})
    for key, value in document.value:
        location = f"{path}, line {key.start_mark.line + 1}"
        if not all(isinstance(node, yaml.ScalarNode) and "python/" not in node.tag for node in (key, value)):
            raise UserError(f"{location}: a setting takes one plain value, not a list, section or object.")
        if values.get(key.value, text := parse_none(value.value)) != text:
            raise UserError(f"{location}: {key.value} is already set, at {locations[key.value]}. Keep one.")
        values[key.value], locations[key.value] = text, location
    return config
