"""The review page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import usb_acr
from tests.cli.support import run_command
from tests.support import read_table
from usb_acr.labeling.review.lists import Review
from usb_acr.labeling.review.page import write_page

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, an alert, or a request for anything but the page."""
    failures = []
    with browser.new_context() as context:
        page = context.new_page()
        for event in "pageerror", "dialog":
            page.on(event, lambda failure: failures.append(failure))
        page.on("request", lambda request: request.url.endswith("review.html") or failures.append(request.url))
        yield page
    assert not failures


def download_annotations(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save answers").click()
    assert download.value.suggested_filename == "answers_acr_folder.csv"
    download.value.save_as(path)
    return {row["path"]: row["label"] for row in read_table(path)}


def test_annotations_from_the_page_train_the_next_round(page, overrides, data_dir, tmp_path):
    (data_dir / "labeled/green").rename(data_dir / "labeled" / MARKUP)
    for image in list(data_dir.glob("unlabeled/*/*")):
        image.rename(image.with_stem(f"{image.stem},{MARKUP}"))
    run, page_file = usb_acr.train("acr_folder", **overrides), tmp_path / "review.html"
    run_command("review", run.path, "--count", 8, "--out", page_file)
    rows = usb_acr.load(run).suggest(8)
    page.goto(page_file.as_uri())
    cards = page.locator("article")
    expect(cards.first.locator(".file")).to_have_text(rows[0].path)

    page.keyboard.press("Space")
    assert page.locator("dialog img").evaluate("x => x.naturalWidth && x.clientWidth") > 500
    for key in "Escape", "Enter", "ArrowRight":
        page.keyboard.press(key)
    page.keyboard.type("+new kind\n-")
    cards.nth(4).get_by_role("combobox").fill(MARKUP)
    for i, name in (5, "Accept"), (6, "Accept"), (6, "Skip"):
        cards.nth(i).get_by_role("button", name=name).click()
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("5 of")
    expect(cards.nth(4).locator(".annotation")).to_have_text(f"✓ {MARKUP}")

    labels = {0: rows[0].guess, 2: "+new kind", 3: "(no class)", 4: MARKUP, 5: rows[5].guess}
    escaped = {rows[i].path: "'" * (label[0] in "+=") + label for i, label in labels.items()}
    assert download_annotations(page, tmp_path / "annotations.csv") == escaped
    run_command("label", data_dir, tmp_path / "annotations.csv")
    results = usb_acr.retrain(run).results
    assert results["classes"] == ["+new kind", MARKUP, "=red", "青"] and sum(results["labeled_counts"]) == 37


def test_200_classes_fit_a_narrow_viewport(page, cross_validated_run, tmp_path):
    review = Review(model := usb_acr.load(cross_validated_run))
    rows = review.suggest_images(6)
    model.classes = [f"Class{i:03}{'_with_a_long_name' * 4}" for i in range(200)]
    write_page(review, [row._replace(guess=model.classes[0]) for row in rows], tmp_path / "review.html")
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto((tmp_path / "review.html").as_uri())
    assert page.locator("datalist option").count() >= 200
    page.keyboard.type("class150\n")
    expect(page.locator("article").nth(1)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert download_annotations(page, tmp_path / "annotations.csv") == {rows[0].path: model.classes[150]}


def test_a_cluster_of_unknown_images_is_annotated_in_one_action(page, overrides, data_dir, outlier_dir, tmp_path):
    shutil.move(outlier_dir, data_dir / "unlabeled")
    review = Review(usb_acr.load(usb_acr.train("acr_folder", **overrides)))
    write_page(review, rows := review.list_unknown_images(), tmp_path / "review.html")
    page.goto((tmp_path / "review.html").as_uri())
    page.get_by_label("One class for all of these").first.press_sequentially("stripes\n")
    page.get_by_role("button", name="No class for all").nth(1).click()
    expected = {row.path: ["stripes", "(no class)"][row.group - 1] for row in rows}
    assert download_annotations(page, tmp_path / "annotations.csv") == expected
