"""Tables of labels, as spreadsheets and public datasets save them."""

import unicodedata

import pytest

from tests.labeling.sources.test_layouts import create_files, list_splits
from tests.support import write_table
from usb_acr import UserError
from usb_acr.labeling.sources.layouts import read_directory


@pytest.mark.parametrize("header", ["filename,class", "File,Category", "image,label", "image_id,class", "id,label"])
def test_rows_resolve_by_name_and_unlisted_images_are_unlabeled(tmp_path, header):
    create_files(tmp_path, "images/1.jpg images/x/2.png images/3.png images/=5.png images/6.png test/1.jpg")
    create_files(tmp_path, unicodedata.normalize("NFD", "images/é.png"))
    (tmp_path / "labels.csv").write_text(f"{header}\n1,1\nx/2.png,1.0\nimages/3,'+ve\né,+ve\n'=5.png,+ve", "utf-8")
    labeled, *others = list_splits(tmp_path)
    assert labeled["1"] == ["images/1.jpg", "images/x/2.png"] and len(labeled) == 2 and len(labeled["+ve"]) == 3
    assert all((tmp_path / path).exists() for path in labeled["+ve"]) and others == [["images/6.png"], None]


@pytest.mark.parametrize("column", ["split", "data set"])
def test_a_split_column_assigns_the_splits(tmp_path, column):
    create_files(tmp_path, "1.png 2.png 3.png 4.png 5.png")
    (tmp_path / "labels.csv").write_text(f"path,label,{column}\n1.png,a,train\n2.png,a,Val\n3.png,a,test\n4.png,,test")
    assert list_splits(tmp_path) == ({"a": ["1.png"]}, ["5.png"], {"a": ["2.png"]})
    assert read_directory(tmp_path).test == {"a": [str(tmp_path / "3.png")]}


def test_each_split_may_have_a_table_and_a_directory(tmp_path):
    create_files(tmp_path, "train_images/1.png train_images/2.png train_images/3.png test_images/1.png")
    for name, text in ("train", "id,label\n1,a"), ("val", "id,label\n2,a"), ("test", "id\n1"):
        (tmp_path / f"{name}.csv").write_text(text)
    expected = {"a": ["train_images/1.png"]}, ["train_images/3.png"], {"a": ["train_images/2.png"]}
    assert list_splits(tmp_path) == expected
    assert read_directory(tmp_path).excluded == [str(tmp_path / "test_images/1.png")]


def test_unlisted_images_in_class_directories_are_reported(data_dir, capsys):
    (data_dir / "labeled").rename(data_dir / "train")
    write_table(data_dir / "labels.csv", ("path", "label"), [("train/green/0.png", "green")])
    read_directory(data_dir)
    assert "9 images are in directories that are named after classes" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,NA\nb.png,007\nc.png,\n",
        "\ufeffPath;Label\r\nx\\a.png;NA\r\n;\r\n\r\nb.png;007\r\nc.png\r\n",
        'sep=,\nMy photos,,\n"LABEL", "PATH ",notes\n NA ,./x/a.png,"a, b"\n"007",b.png\n,c.png,\n007,b.png',
        "\tpath\tlabel\n0\tx/a.png\tNA\n1\tb.png\t007\n2\tc.png\t\n",
    ],
)
def test_spreadsheet_dialects_are_parsed(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    create_files(tmp_path, "x/a.png b.png c.png")
    assert list_splits(tmp_path) == ({"007": ["b.png"], "NA": ["x/a.png"]}, ["c.png"], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,cat\n", "no header"),
        (b"path,label\na.png,caf\xe9\n", "CSV UTF-8"),
        (b"path,label\na.png,cat\na.png,dog\n", "line 3: .* both 'cat' .* and 'dog'"),
        (b"path,label\na.png,cat\nb.png,Cat\n", "'cat' and 'Cat'"),
        (b"path,label\na.png,cat,tabby\n", "line 2: the row does not fit"),
        (b'path,label\na.png,"cat\nb.png,dog\n', "close every quote"),
        (b"path,label\n,cat\n", "line 2: the label cat has no path"),
        (b"path,label\na.png,cat\nb.png,-1.0\n", "line 3: The label '-1.0' often stands for a missing one"),
        (b"path,label\na.png,NaN\n", "line 2: The label 'NaN'"),
        (b"path,label\na.png,007\nb.png,7\n", "how a number is written"),
        (b"file,class,category\na.png,cat,pet\n", "class and category"),
        (b"file,class\nsame,cat\n", "line 2: same could be"),
        (b"file,class,split\na.png,cat,fold1\n", "line 2: the split 'fold1'"),
        (b"file,class,split\na.png,cat,train\na,cat,test\n", "line 3: .* listed as both"),
    ],
)
def test_an_ambiguous_table_is_rejected(tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_directory(create_files(tmp_path, "a.png b.png x/same.png y/same.png"))


@pytest.mark.parametrize("name", ["labels.csv", "val.csv"])
@pytest.mark.parametrize("column", ["runner_up", "unknown"])
def test_a_table_of_predictions_is_rejected(name, column, data_dir):
    write_table(data_dir / "labels.csv", ("path", "label"), [("unlabeled/2/0.png", "青")])
    write_table(data_dir / name, ("path", "label", "confidence", column), [("unlabeled/1/0.png", "青", 0.9, "")])
    with pytest.raises(UserError, match=f"{name} holds a model's predictions"):
        read_directory(data_dir)
