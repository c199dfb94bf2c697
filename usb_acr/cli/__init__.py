"""The `usb-acr` command."""

from usb_acr.cli.entry import main

__all__ = ["main"]
