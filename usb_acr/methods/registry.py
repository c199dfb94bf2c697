"""The built-in methods that need no USB. They import torch only when built, so that --help is fast."""

from functools import partial
from typing import Any

from usb_acr.methods.acr.settings import ACRSettings, validate_acr
from usb_acr.methods.baseline_settings import SimCLRSettings, SimProSettings, validate_simclr, validate_simpro
from usb_acr.settings.registry import METHODS, MethodEntry
from usb_acr.settings.schema import Settings

__all__ = ["METHODS", "MethodEntry", "get_method_class"]


def get_method_class(settings: Settings, name: str = "acr") -> Any:
    from usb_acr.methods.acr.method import ACRMethod
    from usb_acr.methods.label_propagation.method import LabelPropagation
    from usb_acr.methods.simclr import SimCLR
    from usb_acr.methods.simpro import SimPro

    acr = LabelPropagation if settings.net.uses_label_propagation else ACRMethod
    return {"acr": acr, "simpro": SimPro, "simclr": SimCLR}[name]


def _build_method(name: str, net: Any, settings: Settings, data: Any, device: Any) -> Any:
    method_class = get_method_class(settings, name)
    return method_class(method_class.build_model(net, settings, len(data.classes)), settings, data, device)


def _add_method(name: str, note: str, section: Any, **fields: Any) -> None:
    METHODS.add(name, MethodEntry(note, partial(_build_method, name), sections=(section,), **fields))


_add_method(
    "acr",
    "two strong views",
    ACRSettings,
    strong_views=2,
    bases=("fixmatch", "flexmatch", "freematch"),
    can_be_recorded=True,
    validate=validate_acr,
    uses_label_propagation=lambda settings: settings.section(ACRSettings).estimator == "graph",
)
_SIMPRO_NOTE = "two strong views; its authors' further strong view of the labeled images is left out"
_add_method("simpro", _SIMPRO_NOTE, SimProSettings, strong_views=2, can_be_recorded=True, validate=validate_simpro)
_add_method("simclr", "contrastive views, then labels", SimCLRSettings, strong_views=0, validate=validate_simclr)
