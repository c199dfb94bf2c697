"""The whitened net of `acr_cifar10_cpu`."""

import pytest
import semilearn
import torch
from sklearn.datasets import load_sample_image

import usb_acr
from tests.support import TINY, load_latest
from usb_acr import cli
from usb_acr.nets.convnets import WhitenedConv, WhitenedConvNet


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return usb_acr.train(TINY, net="whitened_convnet", save_dir=tmp_path_factory.mktemp("runs"))


def compute_explained_variance(patches):
    """The fraction of the variance that is along the first principal component."""
    variances = torch.linalg.eigvalsh(patches.cov())
    return variances[-1] / variances.sum()


def test_whitening_flattens_the_spectrum_of_photo_patches():
    photo = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)[None].float()
    layer, photo = WhitenedConv(27), (photo - photo.mean()) / photo.std()
    layer.weight.data = torch.eye(27).view(27, 3, 3, 3)
    assert compute_explained_variance(torch.nn.functional.unfold(photo, 3)[0]) > 0.8
    assert compute_explained_variance(layer(photo)[0].flatten(1)) < 0.3


def test_loaded_model_reproduces_the_accuracy_of_the_run(run):
    assert usb_acr.load(run).evaluate()["accuracy"] == run.results["accuracy"]


@pytest.mark.slow
def test_onnx_export_matches_the_net_that_usb_builds(run, tmp_path):
    net, weights = semilearn.get_net_builder("whitened_convnet", False)(num_classes=10), load_latest(run)["ema_model"]
    assert isinstance(net, WhitenedConvNet)
    net.load_state_dict({key: weights[f"backbone.{key}"] for key in net.state_dict()})
    images = torch.randn(3, 3, 8, 8)
    expected = net.eval()(images)["feat"] @ weights["balanced.weight"].T + weights["balanced.bias"]
    cli.main(["export", str(run.path), "--out", str(tmp_path / "model.onnx")])
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-4, rtol=1e-4)
