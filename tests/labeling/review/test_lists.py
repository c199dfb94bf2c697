"""The three lists of `usb-acr review`."""

import shutil

import pytest

import usb_acr
from tests.cli.support import run_command
from tests.labeling.support import get_paths, run_review
from tests.support import read_table, write_table


def test_a_confirmed_label_is_not_listed_again(overrides, data_dir, tmp_path):
    (data_dir / "labeled/green/0.png").rename(data_dir / "labeled/=red/odd.png")
    run = usb_acr.train("acr_folder", **overrides)
    rows = run_review(run.path, review_file := tmp_path / "review.csv", "--count", 0)
    assert rows[0]["path"] == "labeled/=red/odd.png"
    write_table(review_file, rows[0], [(rows[0] | {"label": rows[0]["current_label"]}).values()])
    run_command("label", data_dir, review_file)
    assert "labeled/=red/odd.png" not in get_paths(run_review(run.path, review_file), "check label")
    assert read_table(tmp_path / "review.earlier1.csv")[0]["label"] == "'=red"


def test_duplicates_are_listed_once_and_moved_data_is_found(overrides, data_dir, tmp_path):
    shutil.copytree(data_dir / "unlabeled", data_dir / "unlabeled/duplicates")
    shutil.copytree(data_dir / "labeled", data_dir / "unlabeled/labeled")
    run = usb_acr.train("acr_folder", **overrides)
    moved = data_dir.rename(tmp_path / "moved")
    (moved / "unlabeled/broken.png").write_bytes(b"")
    rows = run_review(run.path, tmp_path / "review.csv", "--count", 100, "--data_dir", moved)
    assert len(get_paths(rows, "label next") + get_paths(rows, "unknown")) == 40
    assert usb_acr.load(run).evaluate(moved)["scored_by"] == "cross-validation"


def test_a_run_without_a_probe_can_be_reviewed(overrides, tmp_path):
    run = usb_acr.train("acr_folder", **overrides | {"num_train_iter": 4}, acr_estimator="em", stored_views=1)
    assert len(get_paths(run_review(run.path, tmp_path / "review.csv"), "label next")) == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "r.txt"], "must end in"),
        (["--count", "5000"], "up to 1,000"),
        (["--out", "notes.html"], "notes.html"),
    ],
)
def test_invalid_flags_are_rejected(flags, message, cross_validated_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.html").write_text("a user's file")
    with pytest.raises(SystemExit, match="2"):
        run_command("review", cross_validated_run.path, *flags)
    assert message in capsys.readouterr().err and (tmp_path / "notes.html").read_text() == "a user's file"
