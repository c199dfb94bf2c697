"""Settings as command-line flags, spelled as in USB's train.py."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from usb_acr.errors import UserError
from usb_acr.settings.config_files import parse_none
from usb_acr.settings.registry import get_all_keys, suggest_name
from usb_acr.settings.usb_keys import SHORT_FLAGS, USB_KEYS

SYNONYMS = {"--method": "--imb_algorithm", **dict.fromkeys(["--epochs", "--steps"], "--num_train_iter")}
USB_SWITCHES = "resume", "overwrite", "amp"


class SettingFlags:
    """A flag for each setting, each of USB's further keys, and each of the `plugin_options`."""

    def __init__(self, plugin_options: Iterable[str] = ()) -> None:
        self.fields = {key: info.field for key, info in get_all_keys().items()}
        self.descriptions = dict.fromkeys(plugin_options, "An option of a plugin.")
        self.descriptions |= {key: describe_field(field).replace("%", "%%") for key, field in self.fields.items()}
        self.keys = list(dict.fromkeys([*self.fields, *sorted(USB_KEYS - {"c"}), *self.descriptions]))

    def add_arguments(self, parser: ArgumentParser, show_help: bool = True) -> None:
        for key in self.keys:
            field = self.fields.get(key)
            description = self.descriptions.get(key, SUPPRESS) if show_help else SUPPRESS
            is_switch = key in USB_SWITCHES or (field is not None and field.annotation in (bool, bool | None))
            aliases = {f"--{key.replace('_', '-')}", SHORT_FLAGS.get(key)} - {f"--{key}", None}
            for flag, text in [(f"--{key}", description), *((str(alias), SUPPRESS) for alias in aliases)]:
                action = parser.add_argument(flag, dest=key, type=parse_none, default=SUPPRESS, help=text)
                action.metavar = "BOOL" if is_switch else "X"
                if is_switch:
                    action.nargs, action.const = "?", "true"

    def get_overrides(self, arguments: Namespace) -> dict[str, str | None]:
        return {key: value for key, value in vars(arguments).items() if key in self.keys}

    def reject_unparsed(self, unparsed: list[str], has_axes: bool) -> None:
        if unparsed and unparsed[0].startswith("-"):
            flag, known = unparsed[0].partition("=")[0], [f"--{key}" for key in (*self.keys, "plugin")]
            raise UserError(f"{flag} is not a setting. {suggest_name(SYNONYMS.get(flag, flag), known)}")
        if unparsed and has_axes:
            raise UserError(f"{unparsed[0]} has no flag. Put commas between several values, and no spaces.")
        if unparsed:
            raise UserError(f"{unparsed[0]} has no flag. Write --c CONFIG, or --KEY VALUE for a setting.")


def describe_field(field: FieldInfo, with_default: bool = True) -> str:
    literals = [each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal]
    choices = f" One of {', '.join(get_args(literals[0]))}." if literals else ""
    default = f" Default: {field.default}." if with_default and field.default is not None else ""
    return f"{field.description or ''}{choices}{default}"
