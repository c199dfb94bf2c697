"""A custom net, for ACR and for its baselines.

usb-acr train --c acr_digits --plugin examples/own_net.py --net two_layers --save_name two_layers
usb-acr eval saved_models/two_layers --plugin examples/own_net.py
"""

import semilearn.nets
from torch import nn


class TwoLayerNet(nn.Module):
    num_features = 64

    def __init__(self, num_classes, **_):  # USB also passes pretrained and pretrained_path
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.BatchNorm2d(64), nn.ReLU()),
        )
        self.output = nn.Linear(self.num_features, num_classes)

    def forward(self, images):
        features = self.layers(images).mean((2, 3))
        return {"logits": self.output(features), "feat": features}


semilearn.nets.two_layers = TwoLayerNet
