"""The page of a run on a custom dataset."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import usb_acr
from tests.labeling.support import add_labels
from tests.support import TINY, make_random_images
from usb_acr.labeling.report import render_report
from usb_acr.report.page import _render_grid
from usb_acr.report.records import RunGrid, RunRecord

pytestmark = pytest.mark.usefixtures("with_pages")


class ParsedPage(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_the_report_starts_with_the_metrics_and_shows_each_class(overrides, data_dir):
    (data_dir / "labeled/green").rename(data_dir / "labeled/<b>green")
    (data_dir / "labeled/<b>green/0.png").rename(data_dir / "labeled/=red/wrong.png")
    first = usb_acr.train("acr_folder", **overrides)
    add_labels(data_dir, [("unlabeled/0/0.png", "=red")])
    page = (usb_acr.retrain(first).path / "report.html").read_text(encoding="utf-8")
    assert re.search(r"<h1>Balanced accuracy .*95% interval.*</h1>\s*<p><strong>Change since", page)
    red = next(section for section in page.split("<section>") if "<h2><bdi>=red" in section)
    assert 'alt="wrong.png"' in red and "predicted as &lt;b&gt;green" in red and "Estimated fraction" in red
    assert page.count("data:image/webp") >= 6 + 6 + 3 + 1
    assert not any(word in page for word in ("<b>", "τ", "anchor"))


@pytest.mark.parametrize("class_count", [2, 127])
@pytest.mark.slow
def test_class_names_are_escaped(tmp_path, class_count):
    names = ["<script>x()</script>", "$a^$ & 青", *map(str, range(class_count - 2))]
    labeled, unlabeled = (make_random_images(5 * class_count, 8), names * 5), make_random_images(9, 8, seed=1)
    settings = {key: TINY[key] for key in ("net", "img_size", "batch_size", "num_train_iter", "device")}
    run = usb_acr.train(settings, labeled=labeled, unlabeled=unlabeled, save_dir=tmp_path)
    page = ParsedPage((run.path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and {*names} <= {*page.texts}

    page = ParsedPage(_render_grid(RunGrid([RunRecord.from_directory(run.path)])))
    assert "script" not in page.tags
    assert [page.texts.count(name) for name in names[:2]] == [4 if class_count == 2 else 1] * 2


@pytest.mark.parametrize("has_directory", [True, False])
def test_a_run_without_image_records_has_a_page_without_images(has_directory, cross_validated_run, tmp_path):
    record = replace(RunRecord.from_directory(cross_validated_run.path), directory=tmp_path if has_directory else None)
    page = render_report(record)
    assert "<h2><bdi>green" in page and "<img" not in page
