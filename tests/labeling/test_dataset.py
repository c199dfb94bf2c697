"""From a data directory or from arrays to a dataset: validation, duplicates and the held-out set."""

import pickle
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import usb_acr
from tests.support import assert_same_run, make_random_images, read_image
from usb_acr import UserError
from usb_acr.builder import ArraySource
from usb_acr.labeling.dataset import build_reader
from usb_acr.settings.resolve import resolve_settings


def load_dataset(config, **overrides):
    return ArraySource(resolve_settings(config, overrides)).dataset


@pytest.mark.slow
def test_labels_csv_gives_the_same_run_as_class_directories(overrides, data_dir):
    expected = usb_acr.train("acr_folder", **overrides)
    rows = [f"{path.relative_to(data_dir)};{path.parent.name}" for path in data_dir.glob("labeled/*/*")]
    (data_dir / "labels.csv").write_text("\n".join(["Path;Label", *rows, "unlabeled/0/0.png;"]), "utf-8-sig")
    assert_same_run(expected, usb_acr.train("acr_folder", **overrides, save_name="csv"))


def test_a_class_missing_from_val_shifts_no_label(overrides, data_dir):
    shutil.copytree(data_dir / "unlabeled/2", data_dir / "val/青")
    results = usb_acr.train("acr_folder", **overrides).results
    assert results["labeled_counts"] == [20, 10, 3] and results["per_class_accuracy"] == [None, None, 1]


def test_a_run_without_evaluation_or_unlabeled_images_gives_a_model(overrides, data_dir):
    shutil.rmtree(data_dir / "unlabeled")
    for path in data_dir.glob("labeled/*/[1-9]*.png"):
        path.unlink()
    run = usb_acr.train("acr_folder", **overrides)
    assert [run.results[key] for key in ("accuracy", "best_accuracy", "unlabeled_prior")] == [None] * 3
    assert usb_acr.load(run).predict(data_dir / "labeled/green/0.png")[0].label == "green"


def test_a_finished_run_rejects_other_images_and_renamed_classes(overrides, data_dir):
    usb_acr.train("acr_folder", **overrides)
    (data_dir / "labeled/green").rename(data_dir / "labeled/lime")
    with pytest.raises(UserError, match="other classes: green, lime"):
        usb_acr.train("acr_folder", **overrides)
    (data_dir / "labeled/lime").rename(data_dir / "labeled/green")
    (data_dir / "unlabeled/0/0.png").unlink()
    with pytest.raises(UserError, match="images, labels or transforms are not those"):
        usb_acr.train("acr_folder", **overrides)


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("val/purple/a.png", "class purple, which this run has no label of"),
        ("labeled/empty/notes.txt", "Class empty has no labeled image"),
        ("labeled/stray.png", "stray.png has no class"),
        ("unlabeled/broken.png", r"(?s)broken.png.*skip_unreadable"),
    ],
)
def test_an_invalid_directory_is_rejected_before_anything_is_written(overrides, data_dir, added, message):
    (data_dir / added).parent.mkdir(parents=True, exist_ok=True)
    (data_dir / added).touch()
    with pytest.raises(UserError, match=message):
        usb_acr.train("acr_folder", **overrides)
    assert not overrides["save_dir"].exists()


def test_skipping_an_unreadable_image_shifts_no_label(overrides, data_dir):
    (data_dir / "labeled/=red/00.png").touch()
    assert usb_acr.train("acr_folder", **overrides, skip_unreadable=True).results["accuracy"] == 1


@pytest.mark.slow
def test_arrays_and_datasets_give_the_same_run(overrides):
    images, labels, others = make_random_images(30), np.arange(30) % 11, make_random_images(30, seed=1)
    expected = usb_acr.train(labeled=(images, labels), unlabeled=others[:9], val=(others[9:], labels[9:]), **overrides)
    labeled, val = (
        TensorDataset(torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y))
        for x, y in ((images, labels), (others[9:], labels[9:]))
    )
    unlabeled = [Image.fromarray(image) for image in others[:9]]
    assert_same_run(expected, usb_acr.train(labeled=labeled, unlabeled=unlabeled, val=val, **overrides, save_name="b"))
    assert expected.results["classes"] == [str(label) for label in range(11)]


def test_a_torch_dataset_names_its_classes(overrides, data_dir):
    run = usb_acr.train(labeled=ImageFolder(data_dir / "labeled"), unlabeled=data_dir / "unlabeled", **overrides)
    assert run.results["classes"] == ["=red", "green", "青"]


def test_a_reader_is_picklable(overrides, data_dir):
    read = pickle.loads(pickle.dumps(build_reader(ImageFolder(data_dir / "labeled"), data_dir / "unlabeled", None)))
    assert read(resolve_settings("acr_folder", overrides | {"dataset": "custom"})).info.labeled_counts == [20, 10, 3]


def test_the_dataset_custom_requires_images(overrides):
    with pytest.raises(UserError, match="comes from Python"):
        usb_acr.train("acr_folder", **overrides, dataset="custom")


@pytest.mark.parametrize("missing", [None, -1, float("nan")])
def test_a_missing_label_is_not_a_class(overrides, missing):
    with pytest.raises(UserError, match="as `unlabeled`"):
        usb_acr.train(labeled=(make_random_images(3), [0, 1, missing]), **overrides)


@pytest.mark.slow
def test_a_duplicate_counts_once_and_an_evaluated_image_is_not_trained_on(overrides, data_dir, capsys):
    expected = usb_acr.train("acr_folder", **overrides, save_name="expected")
    for path in list(data_dir.glob("labeled/*/*.png")):
        Image.open(path).save(path.with_name(f"z{path.stem}.bmp"))
        shutil.copy(path, data_dir / "unlabeled" / f"{path.parent.name}{path.name}")
    assert_same_run(usb_acr.train("acr_folder", **overrides), expected)
    assert "66 images are duplicates" in capsys.readouterr().err

    shutil.copytree(data_dir / "unlabeled/1", data_dir / "val/green")
    shutil.copy(data_dir / "labeled/green/0.png", data_dir / "val/green/again.png")
    info, images, eval_images = load_dataset("acr_folder", **overrides)
    assert (len(eval_images), info.labeled_counts, info.unlabeled_total) == (11, [20, 9, 3], 30)
    assert not {image.tobytes() for image in images} & {image.tobytes() for image in eval_images}


@pytest.mark.parametrize("estimator", ["graph", "em"])  # whose images are lazy, and are reordered in place
def test_held_out_rows_keep_their_files_and_labels(estimator, overrides, data_dir):
    (data_dir / "labeled/=red/00.png").touch()
    shutil.copy(data_dir / "labeled/green/0.png", data_dir / "labeled/green/00.png")
    overrides |= {"skip_unreadable": True, "val_share": 0.4, "acr_estimator": estimator}
    info, images, eval_images = load_dataset("acr_folder", **overrides)
    assert np.array_equal(eval_images, [np.asarray(read_image(path, info.views)) for path in info.eval_files])
    for pixels, labels in (eval_images, info.eval_labels), (images[: len(info.labels)], info.labels):
        assert np.array_equal(np.mean(pixels, (1, 2)).argmax(1), labels)
    assert len({image.tobytes() for image in (*images, *eval_images)}) == 73


def test_held_out_images_stay_held_out_as_labels_are_added(overrides, data_dir):
    held_out = []
    for i in range(6):
        held_out.append(set(load_dataset("acr_folder_finetune", **overrides).info.eval_files))
        for index, name in (1, "green"), (2, "青"):
            (data_dir / f"unlabeled/{index}/{i}.png").rename(data_dir / f"labeled/{name}/0{i}.png")
    assert held_out[0] and all(before <= after for before, after in pairwise(held_out))


def test_an_image_with_two_classes_is_reported_and_excluded(overrides, data_dir, capsys):
    for directory in "labeled/=red", "unlabeled":
        shutil.copy(data_dir / "labeled/green/0.png", data_dir / directory / "duplicate.png")
    info = load_dataset("acr_folder", **overrides, val_share=0).info
    assert (info.labeled_counts, info.unlabeled_total) == ([20, 9, 3], 40)
    assert f"duplicate.png (=red) and {data_dir / 'labeled/green/0.png'} (green)" in capsys.readouterr().err


def test_a_duplicate_of_a_test_image_is_not_trained_on(overrides, data_dir):
    shutil.copytree(data_dir / "unlabeled/1", data_dir / "test/green")
    assert load_dataset("acr_folder", **overrides).info.unlabeled_total == 30


def test_a_large_jpeg_is_detected_as_a_duplicate_in_a_torch_dataset(overrides, tmp_path):
    for i, image in enumerate(make_random_images(6, 160)):
        (tmp_path / f"jpegs/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"jpegs/{i % 2}/{i}.jpg")
    val = Subset(ImageFolder(tmp_path / "jpegs"), [0])
    assert usb_acr.train(labeled=tmp_path / "jpegs", val=val, **overrides).results["labeled_counts"] == [2, 3]
