"""Running an exported model as a consumer does: with only the file's metadata."""

import json

import numpy as np
import onnx
import pytest
import semilearn
import torch


def read_onnx_metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def normalize_images(images, metadata):
    """From uint8 [N, H, W, 3] to the exported model's input."""
    return np.float32((images / 255 - metadata["mean"]) / metadata["std"]).transpose(0, 3, 1, 2)


def run_onnx(path, inputs):
    """Returns the logits. It skips the test if onnxruntime is missing."""
    onnxruntime = pytest.importorskip("onnxruntime")
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    return torch.from_numpy(onnxruntime.InferenceSession(path, options).run(["logits"], {"images": inputs})[0])


@torch.no_grad()
def run_usb_weights(path, net_name, inputs):
    """Returns the logits, computed as in USB's eval.py."""
    net = semilearn.get_net_builder(net_name, False)(num_classes=10).eval()
    net.load_state_dict(torch.load(path)["ema_model"])
    return net(net(torch.from_numpy(inputs), only_feat=True), only_fc=True)
