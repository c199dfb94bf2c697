"""Each baseline's predicting head, and the state that USB's checkpoints omit.

A bug that changes what a baseline learns is left as USB has it. docs/compare.md lists those.
"""

from typing import Any

from semilearn.core import ImbAlgorithmBase
from semilearn.imb_algorithms.abc import abc
from semilearn.imb_algorithms.adsh import adsh
from semilearn.imb_algorithms.darp import darp
from semilearn.imb_algorithms.daso import daso
from semilearn.imb_algorithms.debiaspl import debiaspl
from semilearn.imb_algorithms.saw import saw
from semilearn.imb_algorithms.tras import tras
from torch import Tensor

from usb_acr.settings.sections import MethodSettings
from usb_acr.training.checkpoint import Checkpoint
from usb_acr.usb.baselines.base import BaselineMixin, LogitAdjustment
from usb_acr.usb.baselines.cossl import CoSSL
from usb_acr.usb.baselines.crest import CReST


class ABC(BaselineMixin, abc.ABC):
    head, head_output = "aux_classifier", "logits_aux"


class Adsh(BaselineMixin, adsh.Adsh):
    state_paths = ("MaskingHook.adsh_s",)


class DARP(BaselineMixin, darp.DARP):
    state_paths = "PseudoLabelingHook.pseudo_orig", "PseudoLabelingHook.pseudo_refine"

    def train_step(self, idx_ulb: Tensor, **batch: Tensor) -> Any:  # type: ignore[override]
        return super().train_step(idx_ulb=idx_ulb.cpu(), **batch)  # it indexes a table on the host


class DASO(BaselineMixin, daso.DASO):
    _hook_paths = "PseudoLabelingHook.pseudo_label_list", "PseudoLabelingHook.pseudo_label_dist"
    state_paths = "queue.prototypes", "probs_sim", *_hook_paths

    def get_save_dict(self) -> Checkpoint:
        return super().get_save_dict() | {"daso_bank": dict(self.queue.bank)}

    def restore_state(self, saved: Checkpoint) -> None:
        super().restore_state(saved)
        self.queue.bank.update(saved["daso_bank"])


class DASOWithABC(ABC, DASO):
    def imb_init(self, **options: Any) -> None:
        """Both call this by the same name."""
        (abc.ABC if "abc_p_cutoff" in options else daso.DASO).imb_init(self, **options)


class DebiasPL(BaselineMixin, debiaspl.DebiasPL):
    state_paths = ("p_hat",)


class SAW(BaselineMixin, saw.SAW):
    state_paths = ("x_ulb_weights",)

    def set_hooks(self) -> None:
        super().set_hooks()
        hook = self.hooks_dict["SAWWeightsHook"]
        hook.before_run(self)  # now, as later it would reset the weights of a resumed run
        hook.before_run = lambda _: None


class TRAS(BaselineMixin, tras.TRAS):
    head, head_output = "aux_classifier", "logits_aux"

    @property
    def scored_output(self) -> str:  # type: ignore[override]
        return self.head_output if self.epoch >= self.warmup_epochs else "logits"


class GenericBaseline(BaselineMixin, ImbAlgorithmBase):
    """For a plugin's algorithm that derives from none of these."""


_WRAPPERS = ABC, Adsh, CoSSL, CReST, DARP, DASO, DebiasPL, SAW, TRAS, GenericBaseline
WRAPPER_BY_USB_CLASS = {wrapper.__bases__[-1]: wrapper for wrapper in _WRAPPERS}


def get_baseline_bases(method: MethodSettings, registered: Any) -> tuple[type, ...]:
    """The classes that precede the base algorithm. A plugin's class comes first, so that its overrides hold."""
    wrapper: Any = DASOWithABC if method.imb_algorithm == "daso+abc" else BaselineMixin
    if registered:
        wrapper = next(filter(None, map(WRAPPER_BY_USB_CLASS.get, registered.__mro__)), BaselineMixin)
    plugin = [registered] if registered and not issubclass(wrapper, registered) else []
    return (*plugin, wrapper, *[LogitAdjustment] * method.logit_adjustment)
