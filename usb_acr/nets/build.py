"""Building a backbone, with its pretrained weights."""

import torch
from torch import nn

from usb_acr.errors import UserError
from usb_acr.nets.timm_net import PREFIX
from usb_acr.settings.registry import NetBuilder
from usb_acr.settings.sections import NetSettings


def build_backbone(builder: NetBuilder, settings: NetSettings, class_count: int, pretrained: bool) -> nn.Module:
    name, path = settings.name, settings.pretrain_path
    loads_loosely = pretrained and path and not name.startswith(PREFIX)  # USB's nets skip unknown weights
    try:
        with torch.random.fork_rng(devices=[]):  # so that both nets start from the same random weights
            untrained = builder(num_classes=class_count) if loads_loosely else None
        net = builder(num_classes=class_count, pretrained=pretrained, pretrained_path=path)
    except Exception as error:  # from a hub's client, a file reader or a mismatched state dict
        if not pretrained or isinstance(error, UserError):
            raise
        raise UserError(
            f"Cannot load the weights of {name} from {path or 'the hub'}: "
            f"{str(error).strip()[:300]}\nPoint pretrain_path at a file that holds them."
        ) from None
    if not hasattr(net, "num_features"):
        raise UserError(f"The net {name} has no num_features. Set it to the width of its output `feat`.")
    if untrained is not None and all(map(torch.equal, net.parameters(), untrained.parameters())):
        raise UserError(f"No weight in {path} fits {name}. Check both settings.")
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d) and module.momentum is not None:
            module.momentum = max(module.momentum, settings.bn_momentum)
    return net


def describe_layers(net: nn.Module) -> list[tuple[str, str]]:
    """Identifies an architecture. It omits batch norms, whose class changes on several GPUs."""
    layers = (layer for layer in net.modules() if not isinstance(layer, nn.modules.batchnorm._BatchNorm))
    return [(type(layer).__name__, layer.extra_repr()) for layer in layers]
