"""The built-in nets."""

from collections.abc import Iterator

from usb_acr.settings.registry import NETS, NetEntry
from usb_acr.settings.schema import Settings

__all__ = ["NETS", "NetEntry"]


def _reject_pretraining(settings: Settings) -> Iterator[str]:
    if settings.net.use_pretrain:
        yield f"{settings.net.name} has no pretrained weights. Try timm/resnet18.a1_in1k."


@NETS.on_first_use
def _add_nets() -> None:
    from usb_acr.nets import convnets, timm_net

    def build_entry(net_class: type) -> NetEntry:
        return NetEntry(lambda _: net_class, is_in_usb=True, can_be_recorded=lambda: True, validate=_reject_pretraining)

    NETS.entries.update({name: build_entry(net_class) for name, net_class in convnets.NET_CLASSES.items()})
    NETS.finders.append(timm_net.find_entry)
