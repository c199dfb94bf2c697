"""When backbone features come from the cache."""

from unittest.mock import patch

import pytest
import torch

from tests.support import TINY_CIFAR, build_loop
from usb_acr.io.cache import Cache
from usb_acr.methods.label_propagation.probe import Probe


@pytest.fixture
def extract_features(propagation_settings, cifar_data_dir, tmp_path, monkeypatch):
    """A function that returns a new run's features of 30 images, and the number that its backbone computed."""
    monkeypatch.setenv("USB_ACR_CACHE_DIR", str(tmp_path / "cache"))
    settings = propagation_settings | TINY_CIFAR | {"lb_imb_ratio": 1, "ulb_imb_ratio": 1, "data_dir": cifar_data_dir}

    def extract(**overrides):
        loader = build_loop(settings, **overrides).loader
        with patch.object(Probe, "embed", side_effect=Probe.embed, autospec=True) as spy:
            features = loader.extract_features("Features", loader.dataset.images)
        return features, sum(len(call.args[1]) for call in spy.call_args_list)

    return extract


def test_second_run_reads_identical_features_from_the_cache(extract_features):
    (computed, first_count), (cached, second_count) = extract_features(), extract_features()
    assert (first_count, second_count) == (30, 0) and torch.equal(cached, computed)


def test_changed_weights_size_or_precision_miss_the_cache(extract_features, weights, tmp_path):
    state = torch.load(weights)
    state["blocks.0.mlp.fc1.bias"][0] += 1
    torch.save(state, tmp_path / "changed.pth")
    for overrides in {}, {"pretrain_path": str(tmp_path / "changed.pth")}, {"img_size": 48}, {"precision": "bf16"}:
        assert extract_features(**overrides)[1] == 30


def test_corrupt_cache_is_ignored_and_then_replaced(extract_features):
    expected, _ = extract_features()
    Cache().path.write_bytes(b"x" * 9999)
    for expected_count in 30, 30, 0:
        features, count = extract_features()
        assert count == expected_count and torch.equal(features, expected)
