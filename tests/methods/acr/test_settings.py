"""The choice between label propagation and `em`."""

import pytest

from usb_acr import UserError
from usb_acr.settings.resolve import resolve_settings

CONFIG = "acr_cifar10_pretrained"


def test_auto_selects_label_propagation_for_a_pretrained_net():
    values = resolve_settings(CONFIG, {"acr_estimator": "auto"}).to_dict()
    assert values.items() >= {"acr_estimator": "graph", "probe": True, "val_share": 0}.items()


@pytest.mark.parametrize(
    "overrides",
    [{"algorithm": "flexmatch"}, {"acr_tau": 1}, {"net": "small_convnet", "freeze_backbone": False}],
    ids=str,
)
def test_conflicting_setting_makes_auto_select_em_and_rejects_graph(overrides):
    values = resolve_settings(CONFIG, overrides | {"acr_estimator": "auto"}).to_dict()
    assert values.items() >= {"acr_estimator": "em", "probe": False, "val_share": 0.2}.items()
    with pytest.raises(UserError, match="The estimator graph"):
        resolve_settings(CONFIG, overrides | {"acr_estimator": "graph"})
