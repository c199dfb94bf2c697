"""ACR's settings. From 30,000 steps on, the defaults are the paper's."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Literal

from usb_acr.settings import fields
from usb_acr.settings.fields import BelowOne, Count, NonNegativeInt, Weight, derived, scale_steps, setting
from usb_acr.settings.schema import Settings


def list_graph_conflicts(run: Any) -> list[str]:
    """Why a run with these flat settings cannot use label propagation."""
    conflicts = {
        "needs a pretrained net": not run.use_pretrain,
        "needs the device loader": run.feed == "usb",
        f"has no threshold for {run.algorithm} to set": run.imb_algorithm and run.algorithm != "fixmatch",
        "has no τ for acr_tau to fix": run.acr_tau is not None,
        "has no mask for acr_sample_mask to change": not run.acr_sample_mask,
        "trains only the balanced head": not run.acr_balanced_head,
    }
    return [reason for reason, applies in conflicts.items() if applies]


class ACRSettings(fields.Section):
    """ACR"""

    model_config = fields.prefixed("acr_")

    tau_max: Weight = setting(2.0, "The upper limit of the adaptive τ.")
    tau_pseudo: Weight = setting(2.0, "The logit adjustment of the balanced head's pseudo-labels.")
    tau_balanced: Weight = setting(2.0, "The logit adjustment in the balanced head's labeled loss.")
    estimator: Literal["presence", "counts", "em", "graph", "auto"] = setting(
        "presence",
        "presence and counts are the paper's. graph is label propagation, and auto is graph if possible, else em.",
        rule=lambda run: "em" if list_graph_conflicts(run) else "graph",
    )
    prior_momentum: BelowOne = derived(
        lambda run: 1 - 1 / scale_steps(run, 20, 100),
        "The momentum of the estimated prior: 1 − 20 / num_train_iter, at most 0.99.",
        min_steps=fields.get_settling_steps,
    )
    warmup_steps: NonNegativeInt = derived(
        lambda run: scale_steps(run, 10, 3000, minimum=0),
        "Steps before the estimate starts: num_train_iter / 10, at most 3000.",
        min_steps=float,
    )
    tau_period: Count = derived(
        lambda run: scale_steps(run, 50, 500),
        "Steps between updates of τ: num_train_iter / 50, at most 500.",
        min_steps=float,
    )
    tau: Weight | None = setting(None, "A fixed τ, instead of the adaptive one.")
    sample_mask: bool = setting(True, "false: a head's mask is the confidence of its adjusted logits alone.")
    balanced_head: bool = setting(True, "false: only the standard head is trained, and it predicts.")


def validate_acr(settings: Settings) -> Iterator[str]:
    if settings.method.logit_adjustment:
        yield "ACR adjusts its logits itself. Leave logit_adjustment out."
    if (warmup := settings.section(ACRSettings).warmup_steps) > settings.optim.steps:
        yield (
            f"acr_warmup_steps is {warmup}, and the run has {settings.optim.steps} steps, so the estimate would "
            "never start. Lower it, or leave it out. For a fixed τ, set acr_tau."
        )
    if settings.net.uses_label_propagation:
        for conflict in list_graph_conflicts(SimpleNamespace(**settings.to_dict())):
            yield f"The estimator graph {conflict}. Set acr_estimator to em."
