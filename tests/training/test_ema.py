"""The exponential moving average of a model."""

import pytest
import torch
from torch import nn

from usb_acr.training.ema import EMA


@pytest.mark.parametrize(("update_count", "momentum"), [(0, 0), (90, 0.9), (10**5, 0.999)])
def test_update_averages_parameters_and_copies_buffers(update_count, momentum):
    model, average = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    model(torch.randn(4, 3))
    nn.init.constant_(model.weight, 11)
    ema = EMA(model, average, 0.999)
    ema.updates.fill_(update_count)
    ema.update()
    assert average.weight.tolist() == pytest.approx([momentum + 11 * (1 - momentum)] * 3, abs=1e-5)
    torch.testing.assert_close(list(average.buffers()), list(model.buffers()), atol=0, rtol=0)
