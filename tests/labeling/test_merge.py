"""`usb-acr label`, and how labels.csv combines with the directories."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.support import run_command
from tests.support import read_table, snapshot_files, write_table
from usb_acr import UserError
from usb_acr.labeling.merge import merge_annotations
from usb_acr.labeling.sources.collection import get_labels_by_path
from usb_acr.labeling.sources.layouts import read_directory


@pytest.fixture
def merge_rows(data_dir, tmp_path):
    def merge(*rows, header=("path", "label"), **options):
        return merge_annotations(data_dir, write_table(tmp_path / "annotations.csv", header, rows), **options)

    return merge


def read_labels(root):
    """Each image's label, or None if it is unlabeled."""
    collection = read_directory(root)
    labels = dict.fromkeys(collection.unlabeled) | get_labels_by_path(collection.labeled)
    return {path.removeprefix(f"{root}/"): label for path, label in labels.items()}


def test_annotations_override_the_directories_and_modify_no_image(data_dir, merge_rows):
    labels, files = read_labels(data_dir), snapshot_files(data_dir)
    annotations = {"unlabeled/1/0.png": "green", "unlabeled/0/0.png": "=red", "labeled/green/3.png": "青"}
    summary = merge_rows(*annotations.items(), ("unlabeled/2/0.png", ""))
    assert "Added 2 labels" in summary and "labeled/green/3.png: from green to 青" in summary
    assert read_labels(data_dir) == labels | annotations
    assert files.items() < snapshot_files(data_dir).items()
    assert [row["label"] for row in read_table(data_dir / "labels.csv")] == ["green", "'=red", "青"]

    files = snapshot_files(data_dir)
    assert "3 images had that label already" in merge_rows(*annotations.items())
    assert snapshot_files(data_dir) == files


@pytest.mark.parametrize("layout", ["train", "top-level", "table"])
def test_every_layout_keeps_its_labels(layout, data_dir, merge_rows):
    if layout == "top-level":
        for directory in list((data_dir / "labeled").iterdir()):
            directory.rename(data_dir / directory.name)
        (data_dir / "labeled").rmdir()
    else:
        (data_dir / "labeled").rename(data_dir / {"train": "train", "table": "images"}[layout])
    if layout == "table":
        rows = [(path.relative_to(data_dir), path.parent.name) for path in data_dir.glob("images/*/*")]
        write_table(data_dir / "train.csv", ("file", "class"), rows)
    labels, table = read_labels(data_dir), data_dir / "labels.csv"
    merge_rows(("unlabeled/1/0.png", "green"))
    table.write_text(table.read_text().replace("added", "added on Monday"))
    assert read_labels(data_dir) == labels | {"unlabeled/1/0.png": "green"} and len(labels) == 73


def test_a_label_of_the_validation_table_can_be_corrected(data_dir, merge_rows):
    write_table(data_dir / "labels.csv", ("path", "label"), [("unlabeled/2/0.png", "青")])
    write_table(data_dir / "val.csv", ("path", "label"), [("unlabeled/2/1.png", "green")])
    merge_rows(("unlabeled/2/1.png", "青"))
    assert read_directory(data_dir).val == {"青": [str(data_dir / "unlabeled/2/1.png")]}


def test_the_annotation_of_a_moved_file_is_ignored(data_dir, merge_rows, capsys):
    merge_rows(("labeled/green/9.png", "青"))
    (data_dir / "labeled/green/9.png").rename(data_dir / "labeled/青/9.png")
    assert read_labels(data_dir)["labeled/青/9.png"] == "青" and len(read_labels(data_dir)) == 73
    assert "line 2: labeled/green/9.png is missing" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["reason", "reviewed"])
@pytest.mark.parametrize("note", ["", "blurred"])
def test_a_users_table_keeps_its_format(column, note, data_dir, merge_rows):
    (data_dir / "labeled").rename(data_dir / "images")
    lines = [f"File;{column};Class;Split", f"images/green/0.png;{note};green;val", "images/青/0.png;;青;train"]
    lines += ["images/green/1.png;;green;train", "images/green/2.png;;green;test"]
    (data_dir / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    for _ in range(2):
        merge_rows(("unlabeled/1/0.png", "green"), ("images/green/0.png", "青"))
    assert (data_dir / "labels.csv").read_text(encoding="utf-8-sig").splitlines() == [
        f"{lines[0]};acr_review",
        f"images/green/0.png;{note};青;val;check label",
        *lines[2:],
        "unlabeled/1/0.png;;green;;added",
    ]
    collection = read_directory(data_dir)
    assert list(collection.val) == ["青"] and len(collection.labeled["green"]) == 2
    with pytest.raises(UserError, match="is a test image"):
        merge_rows(("images/green/2.png", "青"))


def test_a_typo_is_rejected_unless_it_is_declared_new(data_dir, merge_rows):
    rows = ("unlabeled/1/0.png", "green"), ("unlabeled/1/1.png", "grean")
    with pytest.raises(UserError, match=r"line 3: there is no class 'grean'. Did you mean 'green'\?"):
        merge_rows(*rows)
    with pytest.raises(UserError, match="differ only in case"):
        merge_rows(("unlabeled/1/1.png", "Green"), new_classes=["Green"])
    assert not (data_dir / "labels.csv").exists()
    assert "New classes: grean, violet." in merge_rows(*rows, ("unlabeled/1/2.png", "violet"), new_classes=["grean"])
    assert list(read_directory(data_dir).labeled) == ["=red", "grean", "green", "violet", "青"]


def test_an_image_of_no_class_is_excluded_until_it_is_labeled(data_dir, merge_rows):
    labels, excluded = read_labels(data_dir), ["unlabeled/1/0.png", "labeled/green/0.png"]
    merge_rows(*((path, "(No class)") for path in excluded))
    assert labels.keys() - read_labels(data_dir).keys() == set(excluded)
    merge_rows(*((path, "green") for path in excluded))
    assert read_labels(data_dir) == labels | dict.fromkeys(excluded, "green")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("unlabeled/9.png", "green")], "has no image unlabeled/9.png"),
        ([("../annotations.csv", "green")], "has no image"),
        ([("unlabeled/1/0.png", "green"), ("unlabeled/1/0.png", "青")], "is both"),
        ([("unlabeled/1/0.png", "gr")], "Did you mean 'green'"),
        ([("labeled/green/0.png", "keep")], "leave the cell empty"),
        ([("unlabeled/1/0.png", "nan")], "missing"),
    ],
)
def test_one_invalid_annotation_changes_nothing(rows, message, data_dir, merge_rows):
    merge_rows(("unlabeled/1/5.png", "green"))
    files = snapshot_files(data_dir)
    with pytest.raises(UserError, match=message):
        merge_rows(("unlabeled/1/6.png", "green"), *rows)
    assert snapshot_files(data_dir) == files


def test_a_label_with_a_confidence_is_rejected(merge_rows):
    with pytest.raises(UserError, match="predictions"):
        merge_rows(("unlabeled/1/0.png", "green", "0.9"), header=("path", "label", "confidence"))


def test_concurrent_commands_lose_no_annotation(data_dir, tmp_path):
    paths = [f"unlabeled/2/{i}.png" for i in range(8)]
    files = [write_table(tmp_path / f"{i}.csv", ("path", "label"), [(path, "青")]) for i, path in enumerate(paths)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda file: run_command("label", data_dir, file), files))
    assert sorted(row["path"] for row in read_table(data_dir / "labels.csv")) == paths
