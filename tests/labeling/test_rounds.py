"""From a review to the next round, and the change between rounds."""

import shutil

import pytest

import usb_acr
from tests.cli.support import run_command
from tests.labeling.support import CLASSES, add_labels, get_paths, run_review
from tests.support import load_latest, snapshot_files, write_table
from usb_acr import UserError


@pytest.mark.slow
def test_an_annotated_review_csv_trains_the_next_round(overrides, data_dir, outlier_dir, tmp_path, capsys):
    shutil.move(outlier_dir, data_dir / "unlabeled")
    (data_dir / "labeled/green/0.png").rename(data_dir / "labeled/=red/wrong.png")
    first = usb_acr.train("acr_folder", **overrides)
    files = snapshot_files(first.path)

    rows = run_review(first.path, review_file := tmp_path / "review.csv", "--count", 5)
    assert list(rows[0])[:5] == ["path", "label", "guess", "confidence", "reason"]
    assert not any(row["label"] for row in rows)
    suggested = get_paths(rows, "label next")
    assert suggested == [row.path for row in usb_acr.load(first).suggest(5)] and len(set(suggested)) == 5
    assert get_paths(rows, "check label")[0] == "labeled/=red/wrong.png"
    assert {f"unlabeled/outliers/{i}.png" for i in range(10)} <= set(get_paths(rows, "unknown"))

    labels = {path: CLASSES[int(path.split("/")[1])] for path in suggested} | {"labeled/=red/wrong.png": "green"}
    labels |= {f"unlabeled/outliers/{i}.png": "stripes" for i in range(4)}
    write_table(review_file, rows[0], [(row | {"label": labels.get(row["path"], "")}).values() for row in rows])
    run_command("label", data_dir, review_file)
    assert not labels.keys() & {row["path"] for row in run_review(first.path, tmp_path / "again.csv")}

    capsys.readouterr()
    second = usb_acr.retrain(first)
    assert second.path.name == "acr_folder_round2" and snapshot_files(first.path) == files
    assert sum(second.results["labeled_counts"]) == 33 + 9
    assert "Change since acr_folder, with 9 more labels: " in capsys.readouterr().out
    assert second.results["change"]["images"] == 33  # the suggested images are not evaluated
    assert {x.label for x in usb_acr.load(second).predict(data_dir / "unlabeled/outliers")} == {"stripes"}
    assert usb_acr.retrain(first) == second
    assert "already finished" in (output := capsys.readouterr().out) and "Change since acr_folder" in output
    add_labels(data_dir, [("unlabeled/0/0.png", "green"), ("unlabeled/0/1.png", "green")])
    assert get_paths(run_review(usb_acr.retrain(first).path, tmp_path / "last.csv"), "check label") == []


@pytest.mark.parametrize("config", ["acr_folder", "acr_folder_finetune"])
@pytest.mark.slow
def test_two_rounds_evaluate_the_same_images(config, overrides, data_dir):
    overrides["num_train_iter"] = 12
    first = usb_acr.train(config, **overrides)
    add_labels(data_dir, [(f"unlabeled/{i}/{n}.png", CLASSES[i]) for i in (0, 1) for n in range(5)])
    with pytest.raises(UserError, match="usb-acr retrain"):
        usb_acr.train(config, **overrides)
    second = usb_acr.retrain(first)
    assert second.results["scored_counts"] == first.results["scored_counts"]
    assert load_latest(second.path)["eval_files"] == load_latest(first.path)["eval_files"]
    expected = second.results["balanced_accuracy"] - first.results["balanced_accuracy"]
    assert second.results["change"]["balanced_accuracy"] == pytest.approx(expected)


def test_only_randomly_sampled_annotations_are_evaluated(overrides, data_dir, capsys):
    add_labels(data_dir, [(f"unlabeled/2/{n}.png", "青") for n in range(4)])
    add_labels(data_dir, [(f"unlabeled/1/{n}.png", "green") for n in range(3)], "--random")
    assert usb_acr.train("acr_folder", **overrides).results["scored_counts"] == [20, 13, 3]
    assert "The metrics exclude 4 annotations" in capsys.readouterr().out


@pytest.mark.slow
def test_the_change_is_relative_to_a_run_with_the_same_settings(overrides, data_dir):
    first = usb_acr.train("acr_folder", **overrides | {"num_train_iter": 4})
    assert usb_acr.retrain(first, seed=1).path.name == "acr_folder_round2"
    add_labels(data_dir, [("unlabeled/2/0.png", "青")])
    assert usb_acr.retrain(first).results["change"]["since"] == "acr_folder"


def test_a_correction_applies_to_duplicates_and_to_eval(overrides, data_dir):
    shutil.copy(data_dir / "labeled/green/0.png", data_dir / "labeled/green/duplicate.png")
    shutil.copytree(data_dir / "unlabeled/1", data_dir / "val/green")
    add_labels(data_dir, [("labeled/green/duplicate.png", "青"), ("val/green/0.png", "青")])
    run = usb_acr.train("acr_folder", **overrides)
    assert run.results["labeled_counts"] == [20, 9, 4]
    assert usb_acr.load(run).evaluate(data_dir)["scored_counts"] == run.results["scored_counts"] == [0, 9, 1]
