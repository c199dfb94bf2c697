"""benchmarks/own_images, on synthetic images whose expected metrics are known."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.own_images import __main__ as benchmark
from benchmarks.own_images.datasets import Task, compute_link_name, load_dataset, sample_task
from benchmarks.own_images.evaluation import compute_calibration_error, measure_accuracy
from benchmarks.own_images.review import measure_label_noise, measure_rounds
from tests.support import read_table
from usb_acr import Prediction

COLORS = {"red": (150, 0, 0), "green": (0, 150, 0), "blue": (0, 0, 150), "gray": (75, 75, 75)}


@pytest.fixture
def write_images(tmp_path):
    """Returns a function that writes distinct noisy images, and maps their paths to their colors."""
    rng, indices = np.random.default_rng(0), count()

    def write(directory="images", **counts):
        labels = {}
        for color in (color for color, image_count in counts.items() for _ in range(image_count)):
            (path := tmp_path / directory / color / f"{next(indices)}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((rng.integers(0, 100, (16, 16, 3)) + COLORS[color]).astype(np.uint8)).save(path)
            labels[str(path)] = color
        return labels

    return write


@pytest.fixture
def task(write_images):
    """The classes are separable, but 5 of the 20 test images of red are green."""
    test = write_images(red=15, green=10, blue=10) | dict.fromkeys(write_images(green=5), "red")
    return Task(write_images(red=30, green=20, blue=10), write_images(red=20, green=40, blue=70), test)


@pytest.fixture
def options(weights):
    net = {"net": "timm/test_vit", "pretrain_path": weights, "img_size": 32}
    return {"config": "acr_folder", **net, "num_train_iter": 20, "device": "cpu"}


def test_task_is_long_tailed_and_its_subsets_are_disjoint():
    task = sample_task({name: [f"{name}{i}" for i in range(500)] for name in "abc"}, "reversed", seed=0)
    counts = [[list(subset.values()).count(name) for subset in vars(task).values()] for name in "abc"]
    assert sorted(counts) == [[4, 250, 100], [12, 79, 100], [40, 25, 100]]
    assert len(task.labeled | task.unlabeled | task.test) == np.sum(counts)


def test_flat_dataset_takes_classes_from_file_names_and_drops_duplicates(tmp_path):
    for name, content in {"pitted_surface_1": b"a", "scratch_1": b"b", "scratch_2": b"b", "scratch_3": b"c"}.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    dataset = load_dataset(str(tmp_path), tmp_path)
    assert {name: len(paths) for name, paths in dataset.items()} == {"pitted_surface": 1, "scratch": 2}


def test_calibration_error_is_the_weighted_gap_of_each_bin():
    predictions = [Prediction(None, "a", confidence, "b", 0) for confidence in (1.0, 1.0, 0.6, 0.6)]
    assert compute_calibration_error(predictions, np.array(list("abaa"))) == pytest.approx((50 + 40) / 2)


@pytest.mark.slow
def test_accuracy_study_measures_the_test_set_and_not_the_reported_accuracy(task, write_images, options, tmp_path):
    other_dataset = [*write_images(gray=60), *write_images(red=40), *write_images(gray=40)]  # the first 100 are tested
    metrics = measure_accuracy(task, tmp_path, options, [other_dataset])
    expected = (75 + 100 + 100) / 3  # the unbalanced accuracy is 87.5
    for name in "balanced accuracy", "with outliers: balanced accuracy", "logistic regression", "label spreading":
        assert metrics[name] == pytest.approx(expected), name
    assert metrics["reported minus true accuracy"] == pytest.approx(100 - expected)
    assert metrics["prior error, total variation"] < 2  # 46 for the labeled prior, and 21 for a uniform one
    assert metrics["OOD true positive rate"] == pytest.approx(60, abs=5)
    assert metrics["OOD false positive rate"] <= 5
    assert len(list((tmp_path / "outliers" / "data" / "unlabeled").iterdir())) == 130 + 130 // 4


@pytest.mark.slow
def test_rounds_study_measures_the_gain_from_annotations(task, write_images, options, tmp_path):
    swapped = dict.fromkeys(write_images(green=2), "blue") | dict.fromkeys(write_images(blue=2), "green")
    metrics = measure_rounds(replace(task, labeled=write_images(red=10) | swapped), tmp_path, options, [])
    assert metrics["initial accuracy"] == pytest.approx(75 / 3)
    assert metrics["gain from suggested labels"] == pytest.approx(200 / 3)
    assert metrics["gain from twice as many random labels"] == pytest.approx(200 / 3)

    true_labels = {compute_link_name(path): label for path, label in task.unlabeled.items()}
    for directory, expected in {".": (60, 20), "random1": (60, 0), "random2": (120, 0)}.items():
        rows = read_table(tmp_path / directory / "data" / "labels.csv")
        is_correct = [row["label"] == true_labels[Path(row["path"]).name] for row in rows]
        assert (is_correct.count(True), is_correct.count(False)) == expected


@pytest.mark.slow
def test_noise_study_counts_only_the_labels_that_it_corrupted(task, write_images, options, tmp_path):
    labeled = task.labeled | dict.fromkeys(write_images(green=1), "red")  # listed, besides the 3 corrupted labels
    metrics = measure_label_noise(replace(task, labeled=labeled), tmp_path, options, [])
    assert metrics == pytest.approx({"`check label`: recall": 100, "`check label`: rows per corrupted label": 400 / 3})


def test_table_has_the_mean_of_each_selected_dataset(write_images, tmp_path, capsys, monkeypatch):
    images = {name: write_images(name, red=3, green=3) for name in "abc"}
    values, calls = iter([10, 20, 50, 80]), []

    def measure_stub(task, directory, options, other_datasets):
        calls.append((task, options, other_datasets))
        return {"value": next(values)}

    monkeypatch.setitem(benchmark.STUDIES, "alone", measure_stub)
    monkeypatch.setattr("usb_acr.training.allocator.keep_freed_memory", lambda: None)
    a, b, c = (str(tmp_path / name) for name in "abc")
    flags = "--study alone --shapes uniform --seeds 3 4 --c acr_folder_finetune --img_size 112"
    benchmark.main(["--datasets", a, b, c, "--only", a, c, *flags.split()])
    header, _, row = (line.replace(" ", "") for line in capsys.readouterr().out.splitlines())
    assert (header, row) == ("|metric|a|c|mean|", "|value|15.0|65.0|40.0|")
    task, options, other_datasets = calls[0]
    assert options == {"config": "acr_folder_finetune", "img_size": "112"}
    assert task.labeled | task.unlabeled | task.test == images["a"]
    assert sorted(map(sorted, other_datasets)) == [sorted(images["b"]), sorted(images["c"])]
