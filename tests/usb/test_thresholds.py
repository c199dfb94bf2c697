"""ACR with the masking hook of its base algorithm, or a caller's."""

import pytest
import torch
from semilearn.core.hooks import Hook

import usb_acr
from tests.support import assert_same_run, build_algorithm, get_run_directory, load_latest, read_metrics
from usb_acr.training.signals import StopCondition


@pytest.mark.parametrize("base", ["flexmatch", "freematch"])
def test_masking_hook_is_called_once_per_step_and_its_mask_is_used(tiny, base):
    method = {"algorithm": base, "imb_algorithm": "acr", "acr_sample_mask": False, "p_cutoff": 0.9, "ema_p": 0.5}
    algorithm, masks = build_algorithm(tiny, **method, ulb_num_labels=10, num_labels=10, num_log_iter=1), []
    hook = algorithm.hooks_dict["MaskingHook"]
    if base == "flexmatch":  # as late in a run, or its thresholds would stay near 0
        hook.selected_label = torch.arange(len(hook.selected_label)) % 10
    masking = hook.masking
    hook.masking = lambda *arguments, **options: masks.append(masking(*arguments, **options)) or masks[-1]
    algorithm.train()
    rates = [mask.mean().item() for mask in masks]
    assert [line["train/util_ratio"] for line in read_metrics(get_run_directory(tiny))] == rates
    assert len(set(rates)) > 1


@pytest.mark.slow
@pytest.mark.parametrize("base", ["flexmatch", "freematch"])
def test_thresholds_are_restored_on_resume(tiny, base, monkeypatch):
    settings = {**tiny, "algorithm": base, "imb_algorithm": "acr", "ema_p": 0.7}
    expected = usb_acr.train(settings, save_name="uninterrupted")
    monkeypatch.setattr(StopCondition, "get_reason", lambda _: 1)
    resumed = [usb_acr.train(settings) for _ in range(12)][-1]
    assert_same_run(resumed, expected)
    torch.testing.assert_close(load_latest(resumed)["rival"], load_latest(expected)["rival"], atol=0, rtol=0)
    assert load_latest(expected)["rival"] and expected.results["method"] == "acr"


def test_custom_masking_hook_also_masks_the_balanced_head(tiny):
    class MaskAll(Hook):
        call_count = 0

        def masking(self, algorithm, logits_x_ulb, **_):
            self.call_count += 1
            return logits_x_ulb.new_zeros(len(logits_x_ulb))

    algorithm = build_algorithm(tiny)
    algorithm.register_hook(hook := MaskAll(), "MaskingHook")
    algorithm.train()
    assert hook.call_count == 12
    assert not any(line["train/balanced_util_ratio"] for line in read_metrics(get_run_directory(tiny)))
