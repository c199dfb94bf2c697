"""Predicting with and exporting a run on a custom dataset."""

import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import usb_acr
from tests.cli.support import assert_predict_preserves_outputs, run_command
from tests.support import ROOT, make_random_images, read_image, read_table


def export_session(run, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run_command("export", run.path, "--out", path)
    session = onnxruntime.InferenceSession(path)
    return session, {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}


@pytest.fixture(scope="module")
def exported(cross_validated_run, tmp_path_factory):
    """The ONNX file, its session and its metadata."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    return path, *export_session(cross_validated_run, path)


def test_predict_escapes_formulas_in_its_csv(held_out_run, shared_data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared_data_dir / "unlabeled/1/0.png", "@a,b.png")
    for _ in range(2):  # it may replace its earlier output
        run_command("predict", held_out_run.path, "@a,b.png", shared_data_dir / "unlabeled", "--out", "predictions.csv")
    first, *rows = read_table("predictions.csv")
    assert (first["path"], first["label"]) == ("'@a,b.png", "green")
    assert len(rows) == 40 and [rows[0]["label"], rows[-1]["label"]] == ["'=red", "青"]
    assert all(float(row["confidence"]) >= float(row["runner_up_confidence"]) for row in rows)
    assert all(row["label"] != row["runner_up"] for row in rows)


def test_predict_backs_up_edits_and_writes_through_a_symlink_or_a_pipe(held_out_run, shared_data_dir, tmp_path):
    assert_predict_preserves_outputs(held_out_run, shared_data_dir / "unlabeled", tmp_path, (b",green,", b",lime,"))


def test_predict_accepts_paths_pillow_images_and_arrays(held_out_run, shared_data_dir):
    model, path = usb_acr.load(held_out_run), shared_data_dir / "unlabeled/2/0.png"
    expected, *others = model.predict([path, Image.open(path), np.array(Image.open(path))])
    assert expected.path == str(path) and others == [pytest.approx(expected._replace(path=None), abs=1e-6)] * 2


def test_predict_accepts_encoded_bytes_and_open_files(held_out_run, shared_data_dir):
    model, path = usb_acr.load(held_out_run), shared_data_dir / "unlabeled/2/0.png"
    with path.open("rb") as file:
        predictions = [model.predict(source) for source in (path.read_bytes(), file, [io.BytesIO(path.read_bytes())])]
    assert predictions == [[model.predict(path)[0]._replace(path=None)]] * 3


def test_stream_reads_one_chunk_at_a_time(held_out_run):
    read_indices = []
    images = [lambda i=i: read_indices.append(i) or np.zeros((8, 8), np.uint8) for i in range(1000)]
    next(stream := usb_acr.load(held_out_run).stream(images))
    assert len(read_indices) == 256 and len(list(stream)) == 999


def test_the_csv_marks_unknown_images(cross_validated_run, shared_data_dir, outlier_dir, tmp_path):
    paths = outlier_dir / "0.png", shared_data_dir / "labeled/green/0.png"
    run_command("predict", cross_validated_run.path, *paths, "--out", tmp_path / "out.csv")
    rows = (tmp_path / "out.csv").read_text(encoding="utf-8-sig").split()
    assert [row.rpartition(",")[2] for row in rows] == ["unknown", "true", "false"]


@pytest.mark.slow
def test_onnx_reproduces_predict_from_its_metadata(cross_validated_run, exported, shared_data_dir, outlier_dir):
    (path, session, metadata), model = exported, usb_acr.load(cross_validated_run, precision="fp32")

    def run_session(output, images):
        inputs = np.float32((images / 255 - metadata["mean"]) / metadata["std"]).transpose(0, 3, 1, 2)
        return session.run([output], {"images": inputs})[0]

    images = make_random_images(5, metadata["img_size"])
    logits = torch.from_numpy(run_session("logits", images))
    np.testing.assert_allclose(logits.softmax(1), model.probabilities(images), atol=1e-4)
    assert metadata["classes"] == model.classes and len(run_session("logits", images[:1])) == 1
    assert str(ROOT).encode() not in path.read_bytes() and not path.with_suffix(".pth").exists()
    files = outlier_dir / "0.png", shared_data_dir / "labeled/green/0.png"
    assert run_session("unknown", np.array([read_image(str(file), model.spec) for file in files])).tolist() == [1, 0]


@pytest.mark.slow
def test_the_model_and_its_export_store_the_levels_of_deep_images(overrides, tmp_path):
    images = 1000 + 2 * make_random_images(12)[..., 0].astype(np.uint16)
    overrides |= {"net": "small_convnet", "pretrain_path": None, "freeze_backbone": False, "num_train_iter": 2}
    model = usb_acr.load(run := usb_acr.train(labeled=(images, np.arange(12) % 2), **overrides))
    assert np.array_equal(model.probabilities(images), model.probabilities(make_random_images(12)[..., 0]))
    _, metadata = export_session(run, tmp_path / "model.onnx")
    assert metadata["levels"] == {"integer": [1000, 1510]} and metadata["resize"] == "whole"
