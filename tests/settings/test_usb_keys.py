"""The keys of USB's configs."""

import pytest

from tests.settings.support import USB_CONFIG, resolve_text, resolve_values
from tests.support import write_config
from usb_acr import UserError


def test_usb_config_keeps_its_semantics(tmp_path):
    values = resolve_values(write_config(tmp_path / "usb.yaml", USB_CONFIG), {"save_name": "b"})
    assert (values.uratio, values.include_lb_to_ulb, values.augment, values.num_eval_iter) == (2, False, "usb", 1024)
    assert values.gpu is values.ulb_num_labels is values.load_path is None


def test_unsupported_value_of_fixed_key_is_rejected(tmp_path):
    with pytest.raises(UserError, match="pseudo-labels are hard"):
        resolve_text(tmp_path, "hard_label: False")
