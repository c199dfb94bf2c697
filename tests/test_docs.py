"""The docs' examples run, their generated pages are up to date, and their links and paths exist."""

import inspect
import re
import runpy

import pytest

import usb_acr
from docs import generate
from tests.support import ROOT, read_python_examples
from usb_acr.settings.registry import DATASETS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
HAS_APPLICATION = "folder" in DATASETS.entries


def list_public_callables():
    """The reference's entries, and the further methods that a `Model` inherits."""
    items = [item for group in generate.GROUPS.values() for item in group]
    callables = {item.__name__: item for item in items}
    callables |= {name: member for item in items for name, member in generate.list_members(item)}
    inherited = inspect.getmembers(usb_acr.Model, inspect.isfunction)
    return callables | {f"Model.{name}": member for name, member in inherited if not name.startswith("_")}


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("index", range(len(read_python_examples())))
def test_python_example_runs(index, tmp_path, monkeypatch):
    example = read_python_examples()[index]
    if "labeled=" in example and not HAS_APPLICATION:
        pytest.skip("The example needs usb_acr.labeling.")
    assert "\nassert " in example
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(example, encoding="utf-8")
    runpy.run_path("example.py")


@pytest.mark.slow
def test_tutorial_rejects_a_finished_run_with_another_transform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tutorial,) = (example for example in read_python_examples() if "Trainer" in example)
    for _ in range(2):
        exec(tutorial, {})
    with pytest.raises(usb_acr.UserError, match="transforms"):
        exec(tutorial.replace("RandomErasing(1.0)", "RandomErasing(0.5)"), {})


@pytest.mark.parametrize("name", generate.RENDERERS)
def test_generated_page_is_up_to_date(name):
    actual = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert actual == generate.render_page(name), "Run python docs/generate.py."


def test_docstrings_name_every_parameter():
    undocumented = [
        f"{name}({parameter.name})"
        for name, item in list_public_callables().items()
        for parameter in generate.list_parameters(item) or ()
        if not re.search(rf"`{parameter.name}[`(]|^ +\**{parameter.name}:", item.__doc__ or "", re.MULTILINE)
    ]
    assert undocumented == []


def test_public_classes_and_functions_have_an_example():
    items = [item for group in generate.GROUPS.values() for item in group]
    assert [item.__name__ for item in items if "Example:" not in item.__doc__] == []


def test_python_page_gives_the_actual_signatures():
    signatures = re.findall(r"\[`((\w+)\(.*?\))`\]\(api\.md#model", read_prose(ROOT / "docs/python.md"))
    assert signatures
    for documented, name in signatures:
        assert documented == generate.format_signature(name, getattr(usb_acr.Model, name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or list_anchors(target).count(anchor) == 1, link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(r"\b(?:usb_acr|tests|examples|benchmarks|docs)/[\w/]+\.py\b", text)
    expected = [path for path in paths if HAS_APPLICATION or "/labeling/" not in path]
    assert [path for path in expected if not (ROOT / path).exists()] == []
