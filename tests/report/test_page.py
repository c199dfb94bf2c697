"""A run's report.html, and `usb-acr report`."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

import usb_acr
from tests.cli.support import run_command, run_failing_command
from tests.support import make_random_images
from usb_acr.data.readers.parts import Part, benchmark, split_by_class
from usb_acr.settings.registry import DATASETS

RUN_CAPTIONS = ["Accuracy over", "τ over", "few-shot", "unlabeled distribution", "pseudo-label", "Confusion"]


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(source := path.read_text(encoding="utf-8"))
        self.captions = re.findall("<figcaption>(.*?)<", source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
@pytest.mark.usefixtures("with_pages")
def test_run_writes_a_self_contained_page(tiny):
    run = usb_acr.train(tiny)
    page = ParsedPage(run.path / "report.html")
    assert all(expected in caption for expected, caption in zip(RUN_CAPTIONS, page.captions, strict=True))
    assert page.links and all(link.startswith(("#", "data:")) for link in page.links)
    assert f"{100 * run.results['accuracy']:.2f}" in page.texts
    correct_count = sum(count for label, predicted, count in run.results["confusion"] if label == predicted)
    assert correct_count / 500 == run.results["accuracy"]


@pytest.mark.slow
@pytest.mark.usefixtures("with_pages")
@pytest.mark.parametrize("class_count", [2, 127])
def test_class_names_are_escaped(tiny, class_count, monkeypatch):
    names = ["<script>x()</script>", "$a^$ & 青", *map(str, range(class_count - 2))]
    images = Part(names, np.arange(5 * class_count) % class_count, make_random_images(5 * class_count, 8))
    entry = benchmark(lambda settings: split_by_class(images, images, settings), class_count)
    monkeypatch.setitem(DATASETS.entries, "special_names", entry)
    split = {"num_labels": 2, "lb_imb_ratio": 2, "ulb_num_labels": 2, "ulb_imb_ratio": 2}
    page = ParsedPage(usb_acr.train(tiny, dataset="special_names", **split).path / "report.html")
    assert "script" not in page.tags and {*names} <= {*page.texts}
    # Once in the table, and as tick labels if there are few classes.
    assert [page.texts.count(name) for name in names[:2]] == [5 if class_count == 2 else 1] * 2


@pytest.mark.slow
def test_report_combines_runs_and_overwrites_only_its_own_page(tiny, tmp_path, request, capsys):
    usb_acr.train(tiny, save_name="a", ulb_profile="uniform", ulb_num_labels=20)
    usb_acr.train(tiny, save_name="b", ulb_profile="reversed", ulb_num_labels=20, imb_algorithm="abc")
    usb_acr.train(tiny, save_name="c", ulb_profile="reversed", ulb_num_labels=20, max_minutes=1e-9)
    request.getfixturevalue("with_pages")  # only now, as the runs need no page
    output = tmp_path / "all.html"
    for _ in range(2):
        run_command("report", tiny["save_dir"], f"{tiny['save_dir']}/a", "--out", output)
    page = ParsedPage(output)
    assert page.captions[0] == "Last accuracy against ulb_profile" and "unfinished" in page.texts
    assert sum("Confusion" in caption for caption in page.captions) == 2

    output.write_text("unrelated")
    run_failing_command("report", tiny["save_dir"], "--out", output)
    run_failing_command("report", tmp_path / "missing", "--out", tmp_path / "new.html")
    assert output.read_text() == "unrelated" and "There is no run in" in capsys.readouterr().err


@pytest.mark.slow
def test_report_distinguishes_identical_runs_by_name(tiny, tmp_path, request):
    for name in "first_run", "second_run":
        usb_acr.train(tiny, save_name=name)
    request.getfixturevalue("with_pages")
    run_command("report", tiny["save_dir"], "--out", tmp_path / "both.html")
    page = ParsedPage(tmp_path / "both.html")
    assert {"first_run", "second_run"} <= set(page.texts)
    assert sum("Confusion" in caption for caption in page.captions) == 2


def test_run_finishes_though_writing_its_page_raises(tiny, page_writer, monkeypatch, capsys):
    monkeypatch.setattr(page_writer, "side_effect", ZeroDivisionError("no font"))
    assert usb_acr.train(tiny).results["steps"] == 12
    assert "report.html was not written: ZeroDivisionError('no font')" in capsys.readouterr().err
