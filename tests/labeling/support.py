"""What the application's tests share."""

import numpy as np
from PIL import Image

from tests.cli.support import run_command
from tests.support import read_table, write_table

CLASSES = "=red", "green", "青"  # of unlabeled/0, /1 and /2


def create_data_dir(root):
    """Three classes that differ in color, with 33 labeled and 40 unlabeled images."""
    random = np.random.default_rng(0)
    for channel, (name, *counts) in enumerate(zip(CLASSES, (20, 10, 3), (5, 10, 25), strict=True)):
        directories = root / "labeled" / name, root / "unlabeled" / str(channel)
        for directory, count in zip(directories, counts, strict=True):
            directory.mkdir(parents=True)
            for i in range(count):
                image = random.integers(0, 100, (*random.integers(20, 50, 2), 3), dtype=np.uint8)
                image[..., channel] += 150
                Image.fromarray(image).save(directory / f"{i}.png")
    return root


def build_overrides(data_dir, weights):
    """They shrink acr_folder and acr_folder_finetune."""
    net = {"net": "timm/test_vit", "pretrain_path": weights, "img_size": 32, "device": "cpu"}
    return {**net, "data_dir": data_dir, "save_dir": data_dir.parent / "runs", "num_train_iter": 40, "batch_size": 8}


def add_labels(data_dir, annotations, *flags):
    run_command("label", data_dir, write_table(data_dir.parent / "a.csv", ("path", "label"), annotations), *flags)


def run_review(run_directory, output_path, *flags):
    run_command("review", run_directory, "--out", output_path, *flags)
    return read_table(output_path)


def get_paths(rows, reason):
    return [row["path"] for row in rows if row["reason"] == reason]
