"""The feature cache in whole runs: the work that it saves, and that no corruption of it changes a result."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import usb_acr
from tests.support import assert_same_run
from usb_acr.io import decoding
from usb_acr.io.cache import Cache
from usb_acr.methods.label_propagation.probe import Probe


@pytest.fixture(autouse=True)
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("USB_ACR_CACHE_DIR", str(tmp_path / "cache"))
    return Cache().path


@pytest.fixture
def overrides(overrides):
    return overrides | {"num_train_iter": 4}


@pytest.fixture
def pop_counts():
    """A function that returns the numbers of images decoded and embedded since its last call."""
    with (
        patch.object(decoding, "decode_image", side_effect=decoding.decode_image) as decode,
        patch.object(Probe, "embed", side_effect=Probe.embed, autospec=True) as embed,
    ):

        def pop():
            counts = decode.call_count, sum(len(call.args[1]) for call in embed.call_args_list)
            decode.reset_mock(), embed.reset_mock()
            return counts

        yield pop


def test_a_second_round_and_predict_read_only_new_images(overrides, data_dir, pop_counts):
    usb_acr.train("acr_folder", **overrides)
    assert pop_counts() == (73, 73)
    (data_dir / "unlabeled/1/0.png").rename(data_dir / "labeled/green/moved.png")
    Image.new("RGB", (30, 30), "green").save(data_dir / "unlabeled/1/1.png")
    run = usb_acr.train("acr_folder", **overrides, save_name="second")
    assert pop_counts() == (1, 1)
    assert len(usb_acr.load(run).predict(data_dir / "unlabeled")) == 39 and pop_counts() == (0, 0)


@pytest.mark.slow
def test_every_setting_that_changes_the_features_misses_the_cache(overrides, weights, tmp_path, pop_counts):
    usb_acr.train("acr_folder", **overrides, precision="fp32")
    pop_counts()
    state = torch.load(weights)
    state["blocks.0.mlp.fc1.bias"][0] += 1
    torch.save(state, tmp_path / "other.pth")
    changes = {"pretrain_path": str(tmp_path / "other.pth"), "img_size": 48, "resize": "crop", "precision": "bf16"}
    for key, value in changes.items():
        usb_acr.train("acr_folder", **overrides | {"precision": "fp32", "save_name": key} | {key: value})
        assert pop_counts()[1] > 65, key  # cropping does not change a square image


@pytest.mark.slow
def test_a_deep_image_is_decoded_again_when_others_change_its_levels(overrides, data_dir, monkeypatch):
    ramp = np.arange(900, dtype=np.uint16).reshape(30, 30)
    Image.fromarray(ramp).save(data_dir / "unlabeled/deep.png")
    usb_acr.train("acr_folder", **overrides)
    Image.fromarray(ramp * 3).save(data_dir / "unlabeled/deeper.png")
    cached = usb_acr.train("acr_folder", **overrides, save_name="cached")
    monkeypatch.setenv("USB_ACR_CACHE_GB", "0")
    expected = usb_acr.load(usb_acr.train("acr_folder", **overrides, save_name="uncached"))
    torch.testing.assert_close(usb_acr.load(cached).probe.center, expected.probe.center, atol=1e-4, rtol=0)


@pytest.mark.parametrize("failure", ["deleted", "garbage", "truncated", "bit flips", "not a directory"])
@pytest.mark.slow
def test_a_cache_failure_does_not_change_the_run(failure, overrides, data_dir, cache_file):
    expected, content = usb_acr.train("acr_folder", **overrides), cache_file.read_bytes()
    shutil.rmtree(cache_file.parent)
    if failure == "not a directory":
        cache_file.parent.touch()
    elif failure != "deleted":
        flipped = bytes(byte ^ (i % 4096 == 3000 and i > 20_000) for i, byte in enumerate(content))
        cache_file.parent.mkdir()
        cache_file.write_bytes({"garbage": b"x" * 9999, "truncated": content[:30_000], "bit flips": flipped}[failure])
    assert_same_run(expected, usb_acr.train("acr_folder", **overrides, save_name="again"))
    assert usb_acr.load(expected).predict(data_dir / "unlabeled/1/0.png")[0].label == "green"
