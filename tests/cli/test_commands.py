"""The files that `predict` writes, and the errors of the commands that use a run."""

import codecs
import shutil

import pytest
import torch

import usb_acr
from tests.cli.support import assert_predict_preserves_outputs, run_command, run_failing_command
from tests.support import load_latest, read_table, snapshot_files


def test_predict_writes_one_csv_row_per_image(digits_run, image_files, tmp_path, capsys):
    output = tmp_path / "predictions.csv"
    run_command("predict", digits_run.path, image_files[0].parent, "--out", output)
    rows = read_table(output)
    assert f"Wrote 40 predictions to {output}" in capsys.readouterr().out
    assert output.read_bytes().startswith(b"path,label,confidence,runner_up,runner_up_confidence,unknown\r\n")
    assert all(float(row["confidence"]) >= float(row["runner_up_confidence"]) for row in rows)
    assert all(row["label"] != row["runner_up"] and row["unknown"] == "false" for row in rows)
    for row, expected in zip(rows, usb_acr.load(digits_run).predict(image_files), strict=True):
        assert (row["path"], row["label"], row["runner_up"]) == (expected.path, expected.label, expected.runner_up)
        assert float(row["confidence"]) == pytest.approx(expected.confidence, abs=1e-6)


def test_predict_escapes_formulas_and_marks_utf8(digits_run, image_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(load_latest(digits_run) | {"classes": [f"={digit}青" for digit in range(10)]}, "renamed.pth")
    shutil.copy(image_files[0], "@a,b.png")
    for _ in range(2):  # it may replace its own output
        run_command("predict", "renamed.pth", "@a,b.png", image_files[0].parent, "--out", "predictions.csv")
    (expected,), (first, *rows) = usb_acr.load(digits_run).predict("@a,b.png"), read_table("predictions.csv")
    assert (first["path"], first["label"]) == ("'@a,b.png", f"'={expected.label}青")
    assert len(rows) == 40 and all(row["runner_up"].startswith("'=") for row in rows)
    assert (tmp_path / "predictions.csv").read_bytes().startswith(codecs.BOM_UTF8)


def test_predict_overwrites_its_default_output_only_with_out(digits_run, image_files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_command("predict", digits_run.path, image_files[0])
    run_failing_command("predict", digits_run.path, *image_files)
    assert "predictions.csv exists. Give --out" in capsys.readouterr().err and len(read_table("predictions.csv")) == 1


def test_predict_backs_up_edits_and_writes_through_a_symlink_or_a_pipe(digits_run, image_files, tmp_path):
    assert_predict_preserves_outputs(digits_run, image_files[0].parent, tmp_path, (b".png,", b".png,edited "))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {run} {tmp}/nowhere.png --out {tmp}/p.csv", "nowhere.png: No such file"),
        ("predict {run} {run} --out {tmp}/p.csv", "No image was found"),
        ("predict {run} {tmp} --out {run}/config.yaml", "did not write it"),
        ("export {run} --out {run}/latest_model.onnx", "latest_model.pth exists"),
        ("export {run} --out {tmp}/no/model.onnx", "does not exist"),
        ("export {run} --out {tmp}/model.pth", "must end in .onnx"),
        ("eval {tmp}", "There is no checkpoint"),
    ],
)
def test_user_error_exits_with_status_2_and_changes_no_file(command, message, digits_run, tmp_path, capsys):
    run = shutil.copytree(digits_run, tmp_path / "run")
    snapshot = snapshot_files(tmp_path)
    run_failing_command(*(argument.format(run=run, tmp=tmp_path) for argument in command.split()))
    assert message in capsys.readouterr().err and snapshot_files(tmp_path) == snapshot
