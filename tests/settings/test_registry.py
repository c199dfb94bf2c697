"""The keys that the registered sections declare."""

from usb_acr.settings.registry import get_all_keys


def test_every_setting_has_a_description():
    descriptions = {key: info.field.description or "" for key, info in get_all_keys().items()}
    assert descriptions.keys() >= {"lr", "acr_tau_max", "simpro_tau", "la_tau"}
    assert [key for key, description in descriptions.items() if not description.strip()] == []
