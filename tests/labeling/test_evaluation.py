"""`usb-acr eval` and `Model.evaluate` on image files."""

import shutil

import pytest

import usb_acr
from tests.cli.support import run_command
from usb_acr import UserError
from usb_acr.console import format_percent


@pytest.mark.parametrize("kind", ["held-out", "cross-validated"])
def test_eval_reproduces_the_metrics_of_training(kind, overrides, cross_validated_run, capsys):
    overrides |= {"num_train_iter": 1, "val_share": 0.5}
    run = usb_acr.train("acr_folder", **overrides) if kind == "held-out" else cross_validated_run
    metrics = usb_acr.load(run).evaluate()
    assert metrics == {key: run.results[key] for key in metrics}
    capsys.readouterr()
    run_command("eval", run.path)
    assert f"Accuracy {format_percent(run.results['accuracy'])}" in capsys.readouterr().out


def test_another_directory_is_matched_by_class_name(held_out_run, data_dir):
    shutil.rmtree(data_dir / "labeled/=red")
    assert usb_acr.load(held_out_run).evaluate(data_dir / "labeled")["per_class_accuracy"] == [None, 1, 1]


def test_a_run_is_evaluated_after_its_data_has_moved(overrides, data_dir, tmp_path, capsys):
    model = usb_acr.load(run := usb_acr.train("acr_folder", **overrides, val_share=0.2))
    expected, moved = model.evaluate(), data_dir.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="--data_dir"):
        model.evaluate()
    assert model.evaluate(moved) == expected
    capsys.readouterr()
    run_command("eval", run.path, "--data_dir", moved)
    output = capsys.readouterr()
    assert f"Accuracy {format_percent(run.results['accuracy'])}" in output.out and "trained on" not in output.err


def test_eval_reports_training_images_and_counts_duplicates_once(held_out_run, data_dir, capsys):
    shutil.copy(data_dir / "labeled/green/0.png", data_dir / "labeled/green/duplicate.png")
    assert sum(usb_acr.load(held_out_run).evaluate(data_dir / "labeled")["scored_counts"]) == 33
    assert f"trained on {sum(held_out_run.results['labeled_counts'])} of these 33 images" in capsys.readouterr().err
