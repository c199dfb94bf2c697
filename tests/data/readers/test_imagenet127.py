"""ImageNet-127, from small downsampled batches and from class directories."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import usb_acr
from tests.data.support import MINIMAL_RUN, load_dataset
from tests.io.support import encode_image
from tests.support import ROOT, make_random_images, read_table
from usb_acr import UserError

CLASS_TABLE = read_table(ROOT / "usb_acr/data/readers/imagenet127.csv")
GROUPS = np.array([int(row["group"]) for row in CLASS_TABLE])


def write_batches(directory, size, suffix="", batch_count=2):
    """Each file has one image of each of the 1000 classes. Returns the training images."""
    directory.mkdir(parents=True, exist_ok=True)
    images = make_random_images(1000 * batch_count, size)
    names = [*(f"train_data_batch_{i + 1}" for i in range(batch_count)), "val_data"]
    for name, part in zip(names, [*np.split(images, batch_count), images[:1000]], strict=True):
        batch = {"data": part.transpose(0, 3, 1, 2).reshape(1000, -1), "labels": list(range(1, 1001))}
        if suffix:
            np.savez(directory / name, **batch)
        else:
            (directory / name).write_bytes(pickle.dumps(batch, protocol=3))
    return images


def get_training_labels(info):
    return np.concatenate([info.labels, info.hidden_labels[info.is_unlabeled]])


@pytest.mark.parametrize(("size", "suffix", "subdirectory"), [(32, "", ""), (64, ".npz", "Imagenet64_train_npz")])
def test_batches_are_grouped_and_a_tenth_of_each_group_is_labeled(tmp_path, size, suffix, subdirectory):
    stored = write_batches(tmp_path / "imagenet127" / subdirectory, size, suffix)
    info, images, _ = load_dataset(f"acr_imagenet127_{size}", data_dir=tmp_path)
    assert sorted(info.source_indices) == list(range(2000)) and np.array_equal(images, stored[info.source_indices])
    assert [info.classes[label] for label in info.eval_labels] == [row["group_name"] for row in CLASS_TABLE]
    assert np.array_equal(get_training_labels(info), GROUPS[info.source_indices % 1000])
    assert np.bincount(info.labels).tolist() == [max(1, round(0.1 * 2 * count)) for count in np.bincount(GROUPS)]


def test_peak_memory_is_one_copy_of_the_images(tmp_path):
    byte_count = write_batches(tmp_path / "imagenet127", 32, batch_count=10).nbytes
    tracemalloc.start()
    try:
        load_dataset("acr_imagenet127_32", data_dir=tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert byte_count < peak < 1.5 * byte_count


@pytest.mark.slow
def test_shipped_config_trains_resnet50_with_a_stride_1_stem(tmp_path):
    write_batches(tmp_path / "imagenet127", 8, batch_count=1)
    overrides = {"img_size": 4, "precision": "fp32"}  # at this size, bf16 on a CPU sometimes gives a NaN loss
    run = usb_acr.train("acr_imagenet127_32", **MINIMAL_RUN, **overrides, data_dir=tmp_path, save_dir=tmp_path)
    model = usb_acr.load(run)
    assert len(model.classes) == 127 and model.module.backbone.conv1.stride == (1, 1)


@pytest.mark.slow
def test_class_directories_are_grouped(tmp_path):
    for row in CLASS_TABLE:
        content = encode_image(Image.new("L", (9, 7), int(row["group"])), "PNG")
        for part in "train", "val":
            (directory := tmp_path / "imagenet" / part / row["wnid"]).mkdir(parents=True)
            (directory / "a.JPEG").write_bytes(content)
    info, images, eval_images = load_dataset("acr_imagenet127_32", data_dir=tmp_path)
    assert np.array_equal(images[:, 0, 0, 0], get_training_labels(info)) and len(images) == 1000
    assert np.array_equal(eval_images[:, 0, 0, 0], info.eval_labels)
    (tmp_path / "imagenet/val/cats").mkdir()
    with pytest.raises(UserError, match="cats is not one of"):
        load_dataset("acr_imagenet127_32", data_dir=tmp_path)


def test_pickled_batch_cannot_execute_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    write_batches(tmp_path / "imagenet127", 4)
    (tmp_path / "imagenet127/val_data").write_bytes(pickle.dumps(DirectoryCreator()))
    with pytest.raises(UserError, match="val_data is not a downsampled ImageNet batch"):
        load_dataset("acr_imagenet127_32", data_dir=tmp_path)
    assert not (tmp_path / "created").exists()
