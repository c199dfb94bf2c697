"""The speed baseline: a minimal script with timm and scikit-learn. Its arguments are DATA_DIR and IMG_SIZE."""

import sys
from pathlib import Path

import timm
import torch
from sklearn.linear_model import LogisticRegression
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Normalize, Resize, ToTensor


def main(data_dir: Path, size: int) -> None:
    net = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=size).eval()
    transform = Compose([Resize((size, size)), ToTensor(), Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)])
    dataset = ImageFolder(data_dir, transform)  # its class 0 is labeled/, and its class 1 is unlabeled/
    with torch.inference_mode():
        features = torch.cat([net(batch) for batch, _ in torch.utils.data.DataLoader(dataset, 32)])
    labels = [Path(path).parent.name for path, subset in dataset.samples if subset == 0]
    labeled, unlabeled = torch.nn.functional.normalize(features).split([len(labels), len(dataset) - len(labels)])
    print(*LogisticRegression(class_weight="balanced").fit(labeled, labels).predict(unlabeled))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
