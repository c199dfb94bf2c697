"""scikit-learn's 1,797 digits of 8×8 pixels. The test set is a fixed, balanced sample of them."""

import numpy as np

from usb_acr.data.readers.parts import Benchmark, Part, benchmark, split_by_class
from usb_acr.settings.schema import Settings

TEST_IMAGES_PER_CLASS = 50


def read_digits(settings: Settings) -> Benchmark:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.repeat((digits.images * 255 / 16).round().astype(np.uint8)[..., None], 3, axis=3)
    order = np.random.RandomState(0).permutation(len(images))
    is_test = np.zeros(len(images), dtype=bool)
    for digit in digits.target_names:
        is_test[order[digits.target[order] == digit][:TEST_IMAGES_PER_CLASS]] = True
    classes = [str(digit) for digit in digits.target_names]
    train, test = (Part(classes, digits.target[part], images[part]) for part in (~is_test, is_test))
    return split_by_class(train, test, settings)


ENTRIES = {"digits": benchmark(read_digits, 10, normalization=((0.5,) * 3, (0.5,) * 3))}
