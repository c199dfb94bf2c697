"""Defaults and derived values."""

import pytest

from tests.settings.support import USB_CONFIG, resolve_values

PAPER_VALUES = {
    "acr_tau_max": 2,
    "acr_tau_pseudo": 2,
    "acr_tau_balanced": 2,
    "p_cutoff": 0.95,
    "acr_prior_momentum": 0.99,
    "acr_warmup_steps": 3000,
    "acr_tau_period": 500,
    "num_train_iter": 250_000,
    "num_eval_iter": 500,
    "batch_size": 64,
    "uratio": 1,
    "lr": 0.03,
    "weight_decay": 5e-4,
    "ema_m": 0.999,
    "bn_momentum": 0.001,
    "include_lb_to_ulb": True,
    "augment": "paper",
    "net": "wrn_28_2",
}


def test_cifar10_config_resolves_to_the_paper_values():
    assert vars(resolve_values("acr_cifar10")).items() >= PAPER_VALUES.items()


@pytest.mark.parametrize("config", ["acr_cifar10", USB_CONFIG, PAPER_VALUES], ids=["shipped", "usb", "explicit"])
def test_num_train_iter_override_rescales_periods_and_momenta(config):
    values = resolve_values(config, {"num_train_iter": "200"})
    time_constants = 1 / (1 - values.ema_m), 1 / values.bn_momentum, 1 / (1 - values.acr_prior_momentum)
    assert max(values.acr_warmup_steps, values.acr_tau_period, values.num_log_iter, *time_constants) <= 20
    assert values.num_eval_iter == 100
