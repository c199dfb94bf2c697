"""The probe's features."""

import pytest
import timm
import torch

from usb_acr.methods.label_propagation.probe import Probe
from usb_acr.nets.timm_net import TimmNet


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit2", "test_vit3"])
def test_embedding_concatenates_several_layers_of_a_timm_net(name):
    size = timm.get_pretrained_cfg(name).input_size[-1]
    probe = Probe(TimmNet(name, size, 2), 2)
    assert len(probe.segments) > 2 and probe.embed(torch.randn(2, 3, size, size)).shape == (2, probe.width)
