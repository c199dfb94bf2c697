"""Out-of-distribution scores, and the flag that a prediction derives from them."""

import pickle

import torch

from usb_acr import Prediction
from usb_acr.methods.label_propagation.ood import OutOfDistributionDetector


def test_score_is_positive_for_distant_samples_and_rarely_for_inliers():
    detector = OutOfDistributionDetector(16)
    detector.fit(torch.randn(300, 16), labeled_count=100)
    assert (detector(torch.randn(200, 16) + 3) > 0).all()
    assert (detector(torch.randn(200, 16)) > 0).float().mean() < 0.05


def test_unknown_flag_survives_copying_and_is_not_unpacked():
    prediction = Prediction("a.png", "cat", 0.7, "dog", 0.3, unknown=True)
    assert [*prediction] == ["a.png", "cat", 0.7, "dog", 0.3]
    assert pickle.loads(pickle.dumps(prediction)).unknown and prediction._replace(label="dog").unknown
