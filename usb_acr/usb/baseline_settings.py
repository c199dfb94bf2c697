"""The settings of USB's algorithms. Names and meanings are USB's, and so are the values in a full run.

In a shorter run, each phase takes the fraction of the run that it has in USB's configs.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from usb_acr.settings import fields
from usb_acr.settings.fields import BelowOne, Count, NonNegativeInt, Positive, Probability, Weight, setting


def _scale_epochs(of_256: int, description: str) -> Any:
    description = f"{description}: {of_256} / 256 of epoch."
    return fields.derived(lambda run: run.epoch * of_256 // 256, description, depends_on="epoch")


def _follow_ema(description: str) -> Any:
    description = f"The momentum of {description}: ema_m."
    return fields.derived(lambda run: run.ema_m, description, min_steps=fields.get_settling_steps)


def _scale_steps(divisor: int, maximum: int, description: str) -> Any:
    description = f"{description}: num_train_iter / {divisor}, at most {maximum}."
    return fields.derived(
        lambda run: fields.scale_steps(run, divisor, maximum), description, min_steps=lambda x: 50 * x
    )


class BaselineSettings(fields.Section):
    """USB's algorithms"""

    la_tau: Weight = setting(1.0, "The strength of a baseline's logit adjustment.")
    epoch: Count = fields.derived(
        lambda run: fields.scale_steps(run, 100, 256, minimum=min(run.num_train_iter, 6)),
        "The epochs that a USB algorithm divides its steps into: num_train_iter / 100, from 6 to 256.",
        min_steps=lambda epochs: 100 * epochs,
    )
    thresh_warmup: bool = setting(True, "FlexMatch: count unselected images when scaling the thresholds.")
    ema_p: BelowOne = _follow_ema("FreeMatch's thresholds")
    use_quantile: bool = setting(False, "FreeMatch: track the confidences' 0.8 quantile, not their mean.")
    clip_thresh: bool = setting(False, "FreeMatch: limit the global threshold to 0.95.")
    ent_loss_ratio: Weight = setting(0.01, "The weight of FreeMatch's fairness term, which ACR does not use.")
    abc_p_cutoff: Probability = setting(0.95, "The confidence threshold of ABC's auxiliary head.")
    abc_loss_ratio: Weight = setting(1.0, "The weight of ABC's auxiliary loss.")
    adsh_tau_1: Probability = setting(0.95, "Adsh's threshold for class 0, whose pass rate all classes get.")
    cossl_max_lam: Probability = setting(0.6, "The lower limit of CoSSL's feature-mixing coefficient.")
    cossl_tfe_augment: Literal["weak", "strong"] = setting("strong", "The views that CoSSL mixes.")
    cossl_tfe_u_ratio: Count = setting(1, "The size of CoSSL's extra unlabeled batch, over batch_size.")
    cossl_tfe_warm_bs: Count = setting(64, "The batch size of CoSSL's classifier warm-up.")
    cossl_tfe_warm_ema_decay: BelowOne = _follow_ema("the EMA in CoSSL's classifier warm-up")
    cossl_tfe_warm_epoch: Count = setting(10, "The epochs of CoSSL's classifier warm-up.")
    cossl_tfe_warm_lr: Positive = setting(0.02, "The learning rate of CoSSL's classifier.")
    cossl_tfe_warm_wd: Weight = setting(5e-4, "The weight decay of CoSSL's classifier.")
    cossl_warm_epoch: NonNegativeInt = _scale_epochs(200, "The epoch at which CoSSL starts")
    crest_alpha: Positive = setting(3.0, "CReST selects fractions of the classes with the exponent 1 / this.")
    crest_dist_align_t: Weight = setting(0.5, "The final temperature of CReST+'s distribution alignment.")
    crest_num_gens: Annotated[Count, Field(ge=2)] = setting(6, "The number of CReST's generations.")
    crest_pro_dist_align: bool = fields.derived(
        lambda run: run.imb_algorithm == "crest+", "Distribution alignment: crest+ sets it.", depends_on="imb_algorithm"
    )
    darp_alpha: Positive = setting(2.0, "DARP keeps this multiple of each class's expected pseudo-labels.")
    darp_iter_T: Count = setting(10, "The iterations of DARP's solver.")
    darp_num_refine_iter: Count = setting(10, "Steps between DARP's refinements.")
    darp_warmup_epochs: NonNegativeInt = _scale_epochs(200, "The index of the last epoch without DARP")
    daso_T_dist: Positive = setting(1.5, "The temperature of DASO's pseudo-label distribution.")
    daso_T_proto: Positive = setting(0.05, "The temperature of DASO's prototype similarities.")
    daso_assign_loss_ratio: Weight = setting(1.0, "The weight of DASO's semantic alignment loss.")
    daso_interp_alpha: Probability = setting(0.5, "DASO's blending weight, without daso_with_dist_aware.")
    daso_num_pl_dist_iter: Count = _scale_steps(100, 100, "Steps between updates of DASO's distribution")
    daso_num_pretrain_iter: Count = _scale_steps(50, 5120, "Steps before DASO starts")
    daso_queue_len: Count = setting(256, "The features that DASO keeps of each class.")
    daso_with_dist_aware: bool = setting(True, "Whether DASO's blending weight depends on the class.")
    debiaspl_ema_p: BelowOne = _follow_ema("DebiasPL's prior, which USB's code mixes up with ema_m")
    debiaspl_tau: Weight = setting(0.4, "DebiasPL's adjustment of pseudo-labels. USB's loss always uses 0.4.")
    tras_A: Weight = setting(2.0, "The class-dependent factor of the adjustment of TRAS's teacher.")
    tras_B: Weight = setting(2.0, "The constant factor of the adjustment of TRAS's teacher.")
    tras_tro: Weight = setting(1.0, "The exponent of the prior in TRAS's labeled loss and teacher.")
    tras_warmup_epochs: NonNegativeInt = _scale_epochs(10, "The epochs before TRAS starts")
