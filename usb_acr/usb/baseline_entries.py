"""The baselines' registry entries, and the settings that each cannot work with. It imports no semilearn."""

from collections.abc import Iterator
from typing import Any

from usb_acr.settings.registry import MethodEntry
from usb_acr.settings.schema import Settings
from usb_acr.usb.baseline_settings import BaselineSettings


def _validate_start(settings: Settings, key: str, limit: int) -> Iterator[str]:
    if settings.to_dict()[key] >= limit:
        yield f"{settings.method.name} would not start before the run ends. Lower {key}, or lengthen the run."


def _validate_cossl(settings: Settings) -> Iterator[str]:
    yield from _validate_start(settings, "cossl_warm_epoch", settings.section(BaselineSettings).epoch)
    if settings.net.freeze_backbone or settings.net.name.startswith("vit_"):
        yield (
            "cossl passes additional images through a net with a `classifier`, which rules out stored "
            "features and USB's ViTs. Choose another net, and leave freeze_backbone out."
        )


def _validate_crest(settings: Settings) -> Iterator[str]:
    name, config = settings.method.name, settings.section(BaselineSettings)
    if name in BASELINES and config.crest_pro_dist_align != (name == "crest+"):
        yield "Leave crest_pro_dist_align out: crest+ is the method that sets it."
    if settings.views.feed == "usb":
        yield f"{name} extends the labeled set, which needs the device loader. Set feed to device."
    if settings.optim.steps // config.crest_num_gens <= settings.optim.warmup_steps:
        yield f"A generation of {name} would end within num_warmup_iter. Lower that, or crest_num_gens."


def _validate_darp(settings: Settings) -> Iterator[str]:
    return _validate_start(settings, "darp_warmup_epochs", settings.section(BaselineSettings).epoch - 1)


def _validate_daso(settings: Settings) -> Iterator[str]:
    yield from _validate_start(settings, "daso_num_pretrain_iter", settings.optim.steps)
    if (config := settings.section(BaselineSettings)).daso_num_pl_dist_iter > config.daso_num_pretrain_iter:
        yield "daso would start before it has counted its labels. Lower daso_num_pl_dist_iter."


def _validate_tras(settings: Settings) -> Iterator[str]:
    return _validate_start(settings, "tras_warmup_epochs", settings.section(BaselineSettings).epoch)


def _build_entry(note: str = "", **fields: Any) -> MethodEntry:
    return MethodEntry("; ".join(filter(None, ["one strong view", note])), sections=(BaselineSettings,), **fields)


_CREST = _build_entry("its generations share the steps, each with the whole schedule", validate=_validate_crest)
_DASO = _build_entry("the labeled images also pass through the EMA weights", validate=_validate_daso)
BASELINES: dict[str, MethodEntry] = {
    "supervised": MethodEntry("no unlabeled image", bases=("supervised",)),
    **{base: _build_entry(bases=(base,)) for base in ("fixmatch", "flexmatch", "freematch")},
    **dict.fromkeys(["abc", "debiaspl"], _build_entry()),
    **dict.fromkeys(["adsh", "saw"], _build_entry("classifies the unlabeled set every epoch")),
    **dict.fromkeys(["crest", "crest+"], _CREST),
    **dict.fromkeys(["daso", "daso+abc"], _DASO),
    "cossl": _build_entry("after its warm-up, two more batches through the EMA model", validate=_validate_cossl),
    "darp": _build_entry("assumes that the unlabeled set has the labeled prior", validate=_validate_darp),
    "tras": _build_entry(validate=_validate_tras),
}
