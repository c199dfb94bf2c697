"""`load`, and the `predict`, `stream`, `probabilities` and `evaluate` of its model."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import usb_acr
from tests.cli.support import run_command
from tests.support import TINY_CIFAR
from usb_acr import UserError


@pytest.fixture
def model(digits_run):
    return usb_acr.load(digits_run)


def test_predictions_on_the_test_set_give_the_accuracy_of_training(model, digits_run, digits_test_set):
    images, labels = digits_test_set
    predicted = [int(prediction.label) for prediction in model.predict(images)]
    assert np.mean(predicted == labels) == digits_run.results["accuracy"] > 0.3


def test_prediction_holds_the_two_largest_probabilities(model, digits_test_set):
    images = digits_test_set[0][:20]
    probabilities = model.probabilities(images)
    assert probabilities.shape == (20, 10) and probabilities.sum(1) == pytest.approx(1)
    for prediction, row in zip(model.predict(images), probabilities, strict=True):
        second, first = row.argsort()[-2:]
        assert tuple(prediction) == pytest.approx((None, str(first), row[first], str(second), row[second]))
        assert not prediction.unknown


def test_predict_accepts_paths_pillow_images_arrays_and_tensors(model, image_files):
    array = np.array(image := Image.open(path := image_files[0]))
    from_path, *others = model.predict([path, image, array, torch.from_numpy(array).permute(2, 0, 1)])
    assert from_path.path == str(path) and others == [pytest.approx(from_path._replace(path=None), abs=1e-6)] * 3


def test_predict_accepts_encoded_bytes_and_open_files(model, image_files):
    content = (path := image_files[0]).read_bytes()
    with path.open("rb") as file:
        predictions = [model.predict(source) for source in (content, file, [io.BytesIO(content)])]
    assert predictions == [[model.predict(path)[0]._replace(path=None)]] * 3


def test_unreadable_image_raises_unless_skipped(model, image_files, capsys):
    image_files[1].write_text("not an image")
    with pytest.raises(UserError, match=r"01\.png"):
        model.predict(image_files[:3])
    predictions = model.predict(image_files[:3], skip_unreadable=True)
    assert [prediction.path for prediction in predictions] == [str(image_files[0]), str(image_files[2])]
    assert "01.png" in capsys.readouterr().err


@pytest.mark.parametrize("is_iterator", [False, True], ids=["list", "iterator"])
def test_stream_decodes_one_chunk_at_a_time(model, is_iterator):
    decoded = []
    images = [lambda index=index: decoded.append(index) or np.zeros((8, 8), np.uint8) for index in range(1000)]
    stream = model.stream(iter(images) if is_iterator else images)
    next(stream)
    assert len(decoded) == 256 and len(list(stream)) == 999


@pytest.mark.parametrize("feed", ["device", "usb"])
def test_evaluate_reproduces_the_results_of_training(feed, tiny, capsys):
    run = usb_acr.train(tiny, feed=feed, num_eval_iter=12)
    metrics = usb_acr.load(run).evaluate()
    assert metrics == {key: run.results[key] for key in metrics}
    capsys.readouterr()
    run_command("eval", run.path)
    assert f"Accuracy {run.results['accuracy']:.2%}" in capsys.readouterr().out


def test_evaluate_reads_a_moved_benchmark_from_data_dir(tiny, cifar_data_dir, tmp_path, capsys):
    data_dir = shutil.copytree(cifar_data_dir, tmp_path / "data")
    run = usb_acr.train(tiny, **TINY_CIFAR, data_dir=data_dir, num_train_iter=4)
    expected, moved = usb_acr.load(run).evaluate(), data_dir.rename(tmp_path / "moved")
    assert usb_acr.load(run).evaluate(data_dir=moved) == expected
    capsys.readouterr()
    run_command("eval", run.path, "--data_dir", moved)
    assert f"Accuracy {run.results['accuracy']:.2%}" in capsys.readouterr().out


def test_load_warns_only_about_an_unfinished_run(tiny, capsys):
    usb_acr.load(usb_acr.train(tiny, max_minutes=1e-9))
    assert "unfinished: its model is from step 1 of 12" in capsys.readouterr().err
    usb_acr.load(usb_acr.train(tiny).path / "model_best.pth")
    assert "unfinished" not in capsys.readouterr().err
