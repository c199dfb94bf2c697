"""Any of timm's classifiers as a USB net. timm takes seconds to import, so only a run that names one does."""

from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlparse

import torch
from torch import Tensor, nn

from usb_acr.errors import UserError
from usb_acr.nets.base import Net
from usb_acr.settings.registry import NetEntry, suggest_name

PREFIX = "timm/"
# `extract_layers` also reads the layers at these fractions of the depth. They encode texture and color, which
# the last layer discards, and which separate classes in images that are unlike everyday photos.
INTERMEDIATE_DEPTHS = 1 / 3, 1 / 2, 2 / 3, 5 / 6
INTERMEDIATE_WEIGHT, PATCH_WEIGHT = 0.8, 0.7  # of those layers together, and of the last layer's mean patch


class TimmNet(Net):
    def __init__(
        self, name: str, size: int, num_classes: int, pretrained: bool = False, pretrained_path: Any = None
    ) -> None:
        import timm

        super().__init__()
        self.size = size
        self.identity = name, size, INTERMEDIATE_DEPTHS  # with the weights, it determines `extract_layers`
        config: Any = timm.get_pretrained_cfg(name)
        options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
        if pretrained_path:
            is_url = urlparse(pretrained_path).scheme in ("http", "https")
            source = {"url": pretrained_path} if is_url else {"file": pretrained_path, "custom_load": False}
            options["pretrained_cfg_overlay"] = {**source, "hf_hub_id": None}
        self.trunk: Any = timm.create_model(name, pretrained, num_classes=0, **options)
        try:
            with torch.no_grad():  # timm's `num_features` is sometimes the width before a hidden layer
                self.num_features = self.trunk.eval()(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError):
            raise UserError(f"{name} cannot take {size} px. Its img_size is {config.input_size[-1]}.") from None
        self.classifier = nn.Linear(self.num_features, num_classes)
        self.train()

    def features(self, x: Tensor) -> Tensor:
        return self.trunk(x)

    def extract_layers(self, x: Tensor) -> list[tuple[Tensor, float]]:
        """Pooled features [N, D] of several depths from one pass, each with its relative weight."""
        from timm.models import VisionTransformer

        trunk = self.trunk
        if isinstance(trunk, VisionTransformer) and trunk.has_class_token:
            depths = [*_select_depths(len(trunk.blocks)), len(trunk.blocks) - 1]
            options: Any = {"norm": True, "output_fmt": "NLC", "intermediates_only": True}
            tokens: Any = trunk.forward_intermediates(x, depths, return_prefix_tokens=True, **options)
            *intermediates, last = (prefix[:, 0] for _, prefix in tokens)
            finals = [(last, 1.0), (tokens[-1][0].mean(1), PATCH_WEIGHT)]
        elif hasattr(trunk, "forward_intermediates"):
            final, maps = trunk.forward_intermediates(x)
            intermediates = [maps[depth].mean((2, 3)) for depth in _select_depths(len(maps))]
            finals = [(trunk.forward_head(final), 1.0)]
        else:
            intermediates, finals = [], [(trunk(x), 1.0)]
        return finals + [(part, INTERMEDIATE_WEIGHT / len(intermediates) ** 0.5) for part in intermediates]

    @torch.no_grad()
    def measure_layers(self) -> list[tuple[int, float]]:
        """The width and the weight of each output of `extract_layers`."""
        layers = self.extract_layers(torch.zeros(1, 3, self.size, self.size))
        return [(features.shape[1], weight) for features, weight in layers]

    def no_weight_decay(self) -> list[str]:
        return [f"trunk.{name}" for name in getattr(self.trunk, "no_weight_decay", list)()]

    def group_matcher(self, coarse: bool = False, prefix: str = "") -> Any:
        from timm.models import group_parameters

        layers: Any = group_parameters(self.trunk, self.trunk.group_matcher(coarse), reverse=True)
        return lambda name: layers.get(name.removeprefix(f"{prefix}trunk."), max(layers.values()))


def _select_depths(depth: int) -> list[int]:
    return sorted({round(fraction * depth) - 1 for fraction in INTERMEDIATE_DEPTHS} & set(range(depth - 1)))


def find_entry(net: str) -> NetEntry | None:
    if not net.startswith(PREFIX):
        return None
    import timm

    name = net.removeprefix(PREFIX)
    with suppress(RuntimeError):  # an unknown tag
        if timm.is_model(name) and (config := timm.get_pretrained_cfg(name)):
            return NetEntry(
                lambda settings: partial(TimmNet, name, settings.views.img_size),
                size=config.input_size[-1],
                preprocessing=(config.mean, config.std, config.interpolation),
                is_pretrained=True,
            )
    known = [f"{PREFIX}{each}" for each in (*timm.list_models(), *timm.list_pretrained())]
    raise UserError(f"timm has no net {name}. {suggest_name(net, known)}")
