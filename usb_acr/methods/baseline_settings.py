"""The settings of the baselines that USB lacks."""

from collections.abc import Iterator

from usb_acr.settings.fields import (
    BelowOne,
    Count,
    Positive,
    Probability,
    Section,
    Weight,
    derived,
    prefixed,
    scale_steps,
    setting,
)
from usb_acr.settings.schema import Settings


class SimProSettings(Section):
    """SimPro"""

    model_config = prefixed("simpro_")

    tau: Weight = setting(2.0, "The strength of SimPro's logit adjustments.")
    p_cutoff: Probability | None = setting(None, "SimPro's confidence threshold. None: p_cutoff.")
    momentum: BelowOne = setting(0.9, "The momentum of SimPro's two class distributions.")
    period: Count = derived(
        lambda run: scale_steps(run, 100, 500),
        "Steps between updates of those distributions: num_train_iter / 100, at most 500.",
        min_steps=float,
    )


class SimCLRSettings(Section):
    """SimCLR"""

    model_config = prefixed("simclr_")

    pretrain_share: BelowOne = setting(0.9, "The fraction of the steps that SimCLR takes, before fine-tuning.")
    temperature: Positive = setting(0.5, "The temperature of SimCLR's contrastive loss.")


def validate_simpro(settings: Settings) -> Iterator[str]:
    if settings.method.logit_adjustment:
        yield "simpro takes no logit_adjustment. Leave it out."
    if (period := settings.section(SimProSettings).period) > settings.optim.steps:
        yield (
            f"simpro_period is {period}, and the run has {settings.optim.steps} steps, so the estimate would "
            "never be updated. Lower it, or leave it out."
        )


def validate_simclr(settings: Settings) -> Iterator[str]:
    if settings.method.logit_adjustment:
        yield "simclr takes no logit_adjustment. Leave it out."
    if settings.net.freeze_backbone:
        yield "simclr trains the backbone. Set freeze_backbone to false."
    if settings.views.feed == "usb":
        yield "simclr augments the batches of the device loader. Set feed to device."
