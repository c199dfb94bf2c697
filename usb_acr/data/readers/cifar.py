"""CIFAR-10 and CIFAR-100, from torchvision's archive or from class directories."""

from pathlib import Path

import numpy as np

from usb_acr.data.readers.parts import Benchmark, Part, benchmark, split_by_class
from usb_acr.errors import UserError
from usb_acr.io.listing import ImageLister
from usb_acr.settings.schema import Settings


def read_cifar(settings: Settings) -> Benchmark:
    from torchvision.datasets import CIFAR10, CIFAR100

    root = Path(settings.data.data_dir, settings.data.dataset)
    archive = CIFAR10 if settings.data.dataset == "cifar10" else CIFAR100
    has_archive = (root / archive.base_folder).exists() or (root / archive.filename).exists()
    if not has_archive and (root / "train").exists():
        train, test = (Part.from_files(ImageLister().list_classes(root / x)) for x in ("train", "test"))
        if len(train.classes) != settings.data.num_classes or test.classes != train.classes:
            raise UserError(
                f"{root} must hold train/ and test/ with the same {settings.data.num_classes} class "
                f"directories. train/ has {', '.join(train.classes)}; test/ has {', '.join(test.classes)}."
            )
        return split_by_class(train, test, settings)
    try:
        parts = [archive(root, train=is_train, download=True) for is_train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"{settings.data.dataset} is not in {root}, and its download failed: {error}. Point data_dir "
            f"at a copy, or put {archive.filename}, or train/ and test/ with class directories, there."
        ) from None
    train, test = (Part(part.classes, np.array(part.targets), part.data) for part in parts)
    return split_by_class(train, test, settings)


_USB_STATISTICS = (129.3 / 255, 124.1 / 255, 112.4 / 255), (68.2 / 255, 65.4 / 255, 70.4 / 255)
ENTRIES = {"cifar10": benchmark(read_cifar, 10)}
ENTRIES |= {"cifar100": benchmark(read_cifar, 100, normalization=_USB_STATISTICS)}
