"""The preprocessing of a net's inputs. A checkpoint stores it, so prediction matches training."""

from dataclasses import dataclass
from typing import Literal, Self

from usb_acr.settings.registry import DATASETS, NETS
from usb_acr.settings.schema import Settings

Levels = dict[str, tuple[float, float]]  # the black and white levels of deep "integer" and "float" images


@dataclass(frozen=True)
class ViewSpec:
    size: int
    mean: tuple[float, ...]  # on the scale from 0 to 1
    std: tuple[float, ...]
    padding: int = 0
    flip: bool = False
    policy: Literal["usb", "paper"] = "usb"
    interpolation: str = "bilinear"
    centre_crop: float = 1.0  # the fraction of an image's shorter side that a crop covers
    resize: Literal["whole", "crop"] = "crop"
    drafts: bool = True  # whether Pillow's draft mode decodes a large JPEG at a reduced size
    # Empty: to be computed from the images. None: fixed levels, alpha over white, and a stack's first page.
    levels: Levels | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        views, net = settings.views, NETS.get(settings.net.name)
        default = *DATASETS[settings.data.dataset].normalization, "bilinear"
        mean, std, interpolation = (net and net.preprocessing) or default
        augmentation = int(views.img_size * (1 - views.crop_ratio)), views.horizontal_flip, views.augment
        levels: Levels | None = {} if settings.data.is_custom else None
        return cls(views.img_size, mean, std, *augmentation, interpolation, resize=views.resize, levels=levels)
