"""The layouts of a data directory, with and without tables."""

import os
import sys
import unicodedata
from pathlib import Path

import pytest

from usb_acr import UserError
from usb_acr.labeling.sources.layouts import read_directory


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def list_splits(root):
    """The labeled, unlabeled and validation files, relative to `root`."""

    def make_relative(paths):
        return [Path(path).relative_to(root).as_posix() for path in paths]

    def map_classes(classes):
        return classes and {name: make_relative(paths) for name, paths in classes.items()}

    collection = read_directory(root)
    return map_classes(collection.labeled), make_relative(collection.unlabeled), map_classes(collection.val)


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("Training", "valid"), ("labeled", "validation")])
def test_split_directories_are_read_and_test_is_ignored(tmp_path, train, val):
    create_files(tmp_path, f"{train}/a/1.png {train}/b/2.png {val}/a/3.png test/a/4.png unlabeled/5.png")
    labeled = {"a": [f"{train}/a/1.png"], "b": [f"{train}/b/2.png"]}
    assert list_splits(tmp_path) == (labeled, ["unlabeled/5.png"], {"a": [f"{val}/a/3.png"]})


def test_top_level_class_directories_are_read_even_if_one_is_named_train(tmp_path):
    create_files(tmp_path, "car/1.png train/2.png unlabeled/4.png notes/a.txt")
    assert list_splits(tmp_path) == ({"car": ["car/1.png"], "train": ["train/2.png"]}, ["unlabeled/4.png"], None)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("training_set/a/1.png test_set/a/2.png", "look like splits"),
        ("ala/1.png gly/2.png val/3.png", "3.png has no class"),
        ("part1/1.png part2/2.png skin.csv", "skin.csv holds labels"),
    ],
)
def test_ambiguous_directories_are_rejected(tmp_path, names, message):
    for table in create_files(tmp_path, names).glob("*.csv"):
        table.write_text("image_id,class\n1,a")
    with pytest.raises(UserError, match=message):
        read_directory(tmp_path)


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("unlabeled", "missing", "unlabeled is a broken symlink"),
        ("labeled/c", "missing", "c is a broken symlink"),
        ("labeled/a/more", "..", "more is a symlink to a directory that contains it"),
        ("unlabeled", ".", "unlabeled is a symlink to a directory that contains it"),
    ],
)
def test_broken_and_cyclic_symlinks_are_rejected(tmp_path, link, target, message):
    create_files(tmp_path, "labeled/a/1.png labeled/b/2.png")
    (tmp_path / link).symlink_to(target)
    with pytest.raises(UserError, match=message):
        read_directory(tmp_path)


def test_skipped_files_are_counted(tmp_path, capsys):
    names = "labeled/a/1.png labeled/a/1.xml unlabeled/1.DCM unlabeled/2.dcm unlabeled/.DS_Store"
    read_directory(create_files(tmp_path, names))
    assert "skipped: 2 .dcm, 1 .xml." in capsys.readouterr().err


def test_unused_images_are_reported(data_dir, capsys):
    (data_dir / "unlabeled").rename(data_dir / "Unlabelled")
    with pytest.raises(UserError, match="Rename it to unlabeled"):
        read_directory(data_dir)
    (data_dir / "Unlabelled").rename(data_dir / "holiday")
    read_directory(data_dir)
    assert f"40 images in {data_dir / 'holiday'} are not used" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject these names")
@pytest.mark.parametrize(
    ("name", "message"), [(b"caf\xe9", "not UTF-8"), (b"Cat", "only in case"), (b"nan", "missing")]
)
def test_directory_names_are_validated_as_labels(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read_directory(create_files(tmp_path, f"labeled/cat/1.png labeled/{os.fsdecode(name)}/2.png"))


def test_class_names_are_unicode_normalized(tmp_path):
    for split, form in ("labeled", "NFD"), ("val", "NFC"):
        create_files(tmp_path, f"{split}/{unicodedata.normalize(form, 'café')}/a.png")
    collection = read_directory(tmp_path)
    assert list(collection.labeled) == list(collection.val) == ["café"]
