"""A plugin with a net whose result does not depend on how a batch is divided among processes.

It is smooth throughout: a max-pool or a ReLU would amplify a rounding difference into different gradients.
"""

import semilearn.nets
from torch import nn

from usb_acr.nets.convnets import SmallConvNet


def build_net(**options):
    model = SmallConvNet(**options)
    for block in model.blocks:
        if isinstance(block[1], nn.MaxPool2d):
            block[1] = nn.AvgPool2d(2, ceil_mode=True)
        block[2], block[3] = nn.GroupNorm(1, block[0].out_channels), nn.Tanh()
    model.unused = nn.Linear(1, 1)  # parameters without a gradient, as in USB's WRN
    return model


semilearn.nets.without_batch_norm = build_net
