"""ACR's confidence test with the thresholds of its base algorithm. docs/method.md has the formulas."""

from copy import deepcopy
from functools import partial
from typing import Any

from semilearn.algorithms.hooks import FixedThresholdingHook
from torch import Tensor

from usb_acr.methods.acr.estimator import ConfidenceMask, Thresholds


def build_thresholds(algorithm: Any, indices: Tensor) -> Thresholds | None:
    """None for FixMatch's fixed threshold. Any other masking hook sees one set of logits a step."""
    hook = algorithm.hooks_dict["MaskingHook"]
    if type(hook) is FixedThresholdingHook:
        return None

    def call_hook(hook: Any, logits: Tensor) -> Tensor:
        return hook.masking(algorithm, logits_x_ulb=logits.softmax(-1), softmax_x_ulb=False, idx_ulb=indices)

    def update_flexmatch(logits: Tensor) -> ConfidenceMask:
        progress = hook.classwise_acc.to(logits.device)
        thresholds = algorithm.p_cutoff * (progress / (2 - progress))  # it masks first, and then updates its state
        call_hook(hook, logits)
        return partial(_is_confident, thresholds)

    def update_freematch(logits: Tensor) -> ConfidenceMask:
        call_hook(hook, logits)  # it updates its state first, and then masks
        return partial(_is_confident, hook.time_p * (hook.p_model / hook.p_model.max()))

    def update_other(logits: Tensor) -> ConfidenceMask:
        snapshot = deepcopy(hook)
        call_hook(hook, logits)
        return lambda other: call_hook(deepcopy(snapshot), other) > 0

    is_stock = type(hook).__module__.startswith(f"semilearn.algorithms.{algorithm.algorithm}.")
    stock = {"flexmatch": update_flexmatch, "freematch": update_freematch}
    return stock[algorithm.algorithm] if is_stock else update_other


def _is_confident(thresholds: Tensor, logits: Tensor) -> Tensor:
    confidence, labels = logits.softmax(-1).max(-1)
    return confidence >= thresholds[labels]
