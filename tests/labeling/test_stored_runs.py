"""Runs on custom datasets that earlier releases stored. The fixtures must never be regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import usb_acr
from tests.cli.support import run_command
from tests.labeling.support import get_paths, run_review
from tests.support import extract_fixture, load_latest, read_image, snapshot_files
from usb_acr import UserError

UNLABELED = "my_images/unlabeled"
PATHS = {"data_dir": "my_images", "save_dir": "."}
UNRESUMABLE_RUNS = [("format_1_photos", "photos"), ("format_2_folder", "acr_folder")]  # at step 6 of 12
EVALUATED_RUNS = [
    ("format_2_finished", "acr_folder"),
    ("format_3_runs", "acr_folder"),
    ("format_3_runs", "acr_folder_round2"),
    ("format_3_runs", "unfinished_graph"),
    ("format_3_runs", "unfinished_em"),
]
RUN_OF_EACH_FORMAT = [UNRESUMABLE_RUNS[0], *EVALUATED_RUNS[:2]]


@pytest.fixture
def extract_archive(tmp_path, monkeypatch):
    """A function that extracts an archive into the working directory, and returns its expected values."""
    monkeypatch.chdir(tmp_path)
    return lambda name: extract_fixture(name, tmp_path)


def assert_probabilities(run, expected):
    np.testing.assert_allclose(usb_acr.load(run).probabilities(UNLABELED), expected, atol=1e-4)


def assert_results(results, expected):
    for key, value in expected.items():
        is_exact = key in ("classes", "confusion", "change")
        assert results[key] == (value if is_exact else pytest.approx(value, abs=1e-4)), key


@pytest.mark.parametrize(("archive", "name"), EVALUATED_RUNS)
def test_a_stored_run_predicts_and_evaluates_as_before(archive, name, extract_archive):
    expected = extract_archive(archive)[name]
    assert load_latest(name)["format_version"] == expected["format_version"]
    assert_probabilities(name, expected["probabilities"])
    metrics, expected = usb_acr.load(name).evaluate(), expected.get("evaluate_by_4eebdab", expected["evaluate"])
    assert metrics.keys() == expected.keys()
    assert_results(metrics, expected)


@pytest.mark.parametrize(("version", "archive", "name"), [(1, *UNRESUMABLE_RUNS[0]), (2, *UNRESUMABLE_RUNS[1])])
def test_an_unresumable_run_keeps_its_preprocessing(version, archive, name, extract_archive):
    """Format 1 crops, and has fixed levels. Its fixture has elongated images, 16-bit ones, and duplicates."""
    expected, model = extract_archive(archive), usb_acr.load(name)
    assert load_latest(name)["format_version"] == version
    assert model.probabilities(UNLABELED)[:, 0] == pytest.approx(expected["probabilities"], abs=1e-5)
    assert not any(prediction.unknown for prediction in model.predict(UNLABELED))
    assert model.evaluate(data_dir="my_images")["scored_counts"] == [2, 2]


@pytest.mark.parametrize(("archive", "name"), RUN_OF_EACH_FORMAT)
@pytest.mark.slow
def test_a_stored_run_exports(archive, name, extract_archive):
    onnxruntime = pytest.importorskip("onnxruntime")
    extract_archive(archive)
    run_command("export", name, "--out", "model.onnx")
    model, path = usb_acr.load(name), str(min(Path(UNLABELED).iterdir()))
    inputs = (np.array([read_image(path, model.spec)]) / 255 - model.spec.mean) / model.spec.std
    session = onnxruntime.InferenceSession("model.onnx")
    (logits,) = session.run(["logits"], {"images": np.float32(inputs).transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(), model.probabilities(path), atol=1e-3)


@pytest.mark.usefixtures("with_pages")
@pytest.mark.parametrize(("archive", "name"), RUN_OF_EACH_FORMAT)
def test_a_stored_run_has_a_report(archive, name, extract_archive):
    extract_archive(archive)
    run_command("report", name)
    page = Path("report.html").read_text(encoding="utf-8")
    expected = ["unfinished"] if name == "photos" else ["<h1>Balanced accuracy", "Misclassified as"]
    assert all(text in page for text in expected)


@pytest.mark.parametrize(("archive", "name"), [*UNRESUMABLE_RUNS, EVALUATED_RUNS[0]])
def test_a_run_of_format_1_or_2_is_reviewed_and_retrained(archive, name, extract_archive, weights):
    extract_archive(archive)
    files = snapshot_files(name)
    assert len(get_paths(run_review(name, "review.csv", "--count", 3, "--data_dir", "my_images"), "label next")) == 3
    run = usb_acr.retrain(name, data_dir="my_images", pretrain_path=None if name == "photos" else weights)
    assert run.path.name == f"{name}_round2" and run.results["accuracy"] is not None
    assert snapshot_files(name) == files
    assert usb_acr.retrain(name, data_dir="my_images", pretrain_path=None if name == "photos" else weights) == run


@pytest.mark.parametrize(("archive", "name"), UNRESUMABLE_RUNS)
def test_an_unfinished_run_of_format_1_or_2_must_be_retrained(archive, name, extract_archive):
    expected, files = extract_archive(archive), snapshot_files(".")
    original = (expected["settings"], {}) if name == "photos" else ("acr_folder", expected["flags"])
    for config, flags in original, (f"{name}/config.yaml", {}):
        with pytest.raises(UserError, match=r"must be retrained.*usb-acr retrain"):
            usb_acr.train(config, **flags, **PATHS)
    assert snapshot_files(".") == files


def test_a_finished_run_of_format_2_is_reported_as_finished(extract_archive, capsys):
    expected, files = extract_archive("format_2_finished")["acr_folder"], snapshot_files(".")
    run = usb_acr.train("acr_folder/config.yaml", **PATHS)
    assert "already finished" in capsys.readouterr().out and snapshot_files(".") == files
    assert run.results["accuracy"] == expected["evaluate"]["accuracy"]


def test_a_format_3_run_gives_the_same_review(extract_archive):
    expected = extract_archive("format_3_runs")["acr_folder_round2"]["review"]
    rows = run_review("acr_folder_round2", "review.csv", "--data_dir", "my_images")
    confidences, expected_confidences = ([float(row.pop("confidence")) for row in table] for table in (rows, expected))
    assert rows == expected and confidences == pytest.approx(expected_confidences, abs=1e-4)


def test_an_unfinished_graph_run_of_format_3_resumes_under_its_command(extract_archive):
    expected = extract_archive("format_3_runs")[name := "unfinished_graph"]
    run = usb_acr.train("acr_folder", **expected["flags"], **PATHS, pretrain_path="vit.pth", save_name=name)
    assert_probabilities(run, expected["continued"])
    assert_results(run.results, expected["continued_results"])


@pytest.mark.slow
def test_an_em_run_of_format_3_resumes_from_the_config_that_the_error_names(extract_archive):
    expected = extract_archive("format_3_runs")[name := "unfinished_em"]
    with pytest.raises(UserError, match=r"lr was 0\.03 .* usb-acr train --c \S*unfinished_em/config\.yaml"):
        usb_acr.train("acr_folder", **expected["flags"], **PATHS, pretrain_path="vit.pth", save_name=name)
    run = usb_acr.train(f"{name}/config.yaml", **PATHS)
    assert_probabilities(run, expected["continued"])
    assert_results(run.results, expected["continued_results"])


def test_retrain_keeps_an_up_to_date_round_of_format_3(extract_archive):
    extract_archive("format_3_runs")
    files = snapshot_files(".")
    assert usb_acr.retrain("acr_folder", data_dir="my_images").path.name == "acr_folder_round2"
    assert snapshot_files(".") == files


def test_the_change_is_computed_against_image_records_of_format_3(extract_archive):
    expected = extract_archive("format_3_runs")["acr_folder_round2"]["change"]
    shutil.rmtree("acr_folder_round2")
    assert_results(usb_acr.retrain("acr_folder", data_dir="my_images").results["change"], expected)


@pytest.mark.parametrize("value", [False, True])
def test_a_config_with_removed_keys_starts_a_new_run(value, extract_archive):
    extract_archive("format_3_runs")
    config = yaml.safe_load(Path("acr_folder/config.yaml").read_bytes())
    removed = {"legacy_reading": value, "legacy_scoring": value}
    assert removed.keys() <= config.keys()
    Path("config.yaml").write_text(yaml.safe_dump(config | removed))
    run_command("train", "--c", "config.yaml", "--data_dir", "my_images", "--save_name", "new")
    assert Path("new/results.json").exists() and "legacy" not in Path("new/config.yaml").read_text()
