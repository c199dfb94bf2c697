"""Running one command, and turning its errors into an exit status."""

import gc
import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from usb_acr.cli import commands
from usb_acr.cli.parser import build_parser, build_plugin_parser
from usb_acr.errors import UserError, translate_memory_errors
from usb_acr.plugins import load_plugins
from usb_acr.settings.flags import SettingFlags
from usb_acr.training import allocator
from usb_acr.training.signals import exit_on_second_interrupt
from usb_acr.usb.registry import list_plugin_options


def main(argv: Sequence[str] | None = None) -> None:
    argv = _attach_negative_lists(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # like stderr, for names that the locale lacks
    with exit_on_user_error():
        load_plugins(build_plugin_parser().parse_known_args(argv)[0].plugin)  # first, as they may add flags
        parser = build_parser(flags := SettingFlags(list_plugin_options()))
        arguments, unparsed = parser.parse_known_args(argv)
        if unparsed and arguments.command not in (commands.run_train, commands.run_compare):
            parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
        flags.reject_unparsed(unparsed, has_axes=arguments.command is commands.run_compare)
        arguments.overrides = flags.get_overrides(arguments)
        allocator.keep_freed_memory()
        gc.set_threshold(20_000)  # at the default, collection takes a third of the time to import torch
        with exit_on_second_interrupt():
            arguments.command(arguments)


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exits with a message and status 2, instead of a traceback."""
    try:
        with translate_memory_errors():
            yield
    except (UserError, OSError) as error:
        print(f"usb-acr: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _attach_negative_lists(argv: Sequence[str]) -> list[str]:
    """argparse would take the `-100,100` of an axis for a flag."""
    joined: list[str] = []
    for argument in argv:
        joined.append(f"{joined.pop()}={argument}" if joined and re.match(r"-\d.*,", argument) else argument)
    return joined
