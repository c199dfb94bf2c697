"""USB's nets in the registry. Only building one, or a name that is not listed, imports semilearn."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from usb_acr.settings.registry import NETS, NetEntry
from usb_acr.settings.schema import Settings
from usb_acr.usb.startup import import_semilearn

# Each with the only input size that it takes, if it has one.
USB_NETS = {
    **dict.fromkeys(["wrn_28_2", "wrn_28_8", "wrn_var_37_2", "resnet50"]),
    **{"vit_tiny_patch2_32": 32, "vit_small_patch2_32": 32, "vit_base_patch16_96": 96},
    **{"vit_small_patch16_224": 224, "vit_base_patch16_224": 224},
}
NON_IMAGE_NETS = "bert", "hubert", "wave2vec"


def _get_builder(name: str) -> Any:
    """What USB's `get_net_builder` finds under the name, or None."""
    import_semilearn(required=name in USB_NETS)
    return getattr(sys.modules.get("semilearn.nets"), name, None)


def _is_stock(name: str) -> bool:
    """A plugin may have put another net under the name."""
    return getattr(_get_builder(name), "__module__", "").startswith("semilearn.")


def _build_resnet50_cifar(**options: Any) -> Any:
    """ResNet-50's usual stem would shrink an image of 32 px to 8 before the first block."""
    from torch import nn

    net = _get_builder("resnet50")(zero_init_residual=True, **options)  # or its first steps can diverge
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return net


def _validate_net(settings: Settings) -> Iterator[str]:
    net, size = settings.net, USB_NETS.get(settings.net.name)
    if size not in (None, settings.views.img_size):
        yield f"{net.name} takes images of {size} px, not {settings.views.img_size}. Leave img_size out."
    if net.use_pretrain and net.name.startswith("resnet50"):
        yield "USB's resnet50 would ignore use_pretrain. Set net to timm/resnet50.a1_in1k."
    if net.use_pretrain and not net.pretrain_path:
        yield f"For {net.name}, use_pretrain needs pretrain_path, the weights' file or URL."


_ENTRY = NetEntry(lambda settings: _get_builder(settings.net.name), is_in_usb=True)


def _find_entry(name: str) -> NetEntry | None:
    """A plugin's net, or one that a checkout of USB has added."""
    is_candidate = name not in NETS.entries and name.isidentifier() and not name.startswith(NON_IMAGE_NETS)
    return _ENTRY if is_candidate and callable(_get_builder(name)) else None


@NETS.on_first_use
def _add_nets() -> None:
    for name, size in USB_NETS.items():
        NETS.add(
            name, replace(_ENTRY, size=size or 32, can_be_recorded=partial(_is_stock, name), validate=_validate_net)
        )
    NETS.add("resnet50_cifar", replace(NETS["resnet50"], builder=lambda _: _build_resnet50_cifar, is_in_usb=False))
    NETS.finders.append(_find_entry)
