"""`usb-acr export`: the ONNX file, and the weights for USB's eval.py."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import usb_acr
from tests.cli.support import run_command
from tests.inference.support import normalize_images, read_onnx_metadata, run_onnx, run_usb_weights
from tests.support import ROOT, TINY, make_random_images

pytestmark = pytest.mark.slow


class Export(NamedTuple):
    model: usb_acr.Model
    directory: Path
    inputs: np.ndarray
    probabilities: np.ndarray  # of `model`, for the images of `inputs`


@pytest.fixture(scope="module", params=["wrn_28_2", "timm/test_vit"])
def export(request, weights, tmp_path_factory):
    """USB's net is trained, and timm's is frozen."""
    directory, is_frozen = tmp_path_factory.mktemp("export"), request.param.startswith("timm/")
    frozen = {"pretrain_path": weights, "img_size": 16, "freeze_backbone": True, "stored_views": 1} if is_frozen else {}
    run = usb_acr.train(TINY, **frozen, net=request.param, num_train_iter=2, precision="fp32", save_dir=directory)
    run_command("export", run.path, "--out", directory / "model.onnx")
    model, metadata = usb_acr.load(run), read_onnx_metadata(directory / "model.onnx")
    images = make_random_images(5, metadata["img_size"])
    return Export(model, directory, normalize_images(images, metadata), model.probabilities(images))


def test_onnx_matches_the_model_at_any_batch_size(export):
    for count in 5, 1:
        logits = run_onnx(export.directory / "model.onnx", export.inputs[:count])
        np.testing.assert_allclose(logits.softmax(1), export.probabilities[:count], atol=1e-4)


def test_onnx_has_the_class_names_and_no_local_path(export):
    path = export.directory / "model.onnx"
    assert read_onnx_metadata(path)["classes"] == export.model.classes == list("0123456789")
    assert str(ROOT).encode() not in path.read_bytes()


def test_weights_are_written_only_for_a_usb_net_and_match_the_model(export):
    path, net_name = export.directory / "model.pth", export.model.settings.net.name
    assert path.exists() == (net_name == "wrn_28_2")
    if path.exists():
        logits = run_usb_weights(path, net_name, export.inputs)
        np.testing.assert_allclose(logits.softmax(1), export.probabilities, atol=1e-4)
