"""From the arguments of `usb-acr compare` to its runs."""

import sys

import pytest

from tests.cli.support import run_command, run_failing_command
from tests.support import TINY, write_config
from usb_acr.experiments.plan import plan_runs
from usb_acr.report.records import RunGrid, RunRecord
from usb_acr.report.table import ComparisonTable


def test_grid_is_the_product_of_methods_configs_seeds_and_axes(monkeypatch):
    runs = []
    monkeypatch.setattr("usb_acr.experiments.compare.run_comparison", lambda _, planned, jobs: runs.extend(planned))
    flags = "--c acr_cifar10 --c acr_cifar100 --seeds 0,1,2 --ulb_imb_ratio -10,10 --data_dir a,b --compile"
    run_command("compare", "--methods", "crest++la, acr", *flags.split())
    assert len({settings.run.directory for settings in runs}) == len(runs) == 24
    assert runs[0].run.save_name == "acr_cifar10/ulb_imb_ratio=-10/crest++la/seed0"
    assert {(settings.method.name, settings.hardware.compile) for settings in runs} == {
        ("crest+", False),
        ("acr", True),
    }
    assert all(settings.data.data_dir.endswith("a,b") for settings in runs)


def test_acr_keeps_its_base_algorithm_as_a_table_condition(tmp_path):
    _, runs = plan_runs([write_config(tmp_path / "a.yaml", {**TINY, "algorithm": "freematch"})], "acr,abc", {})
    assert [settings.method.algorithm for settings in runs] == ["freematch", "fixmatch"]
    _, runs = plan_runs(["acr_digits"], "acr,supervised", {"algorithm": "fixmatch,flexmatch"})
    rows = ComparisonTable(RunGrid([RunRecord(settings, {}, []) for settings in runs])).rows
    assert [row[:2] for row in rows] == [["fixmatch", "acr"], ["fixmatch", "supervised"], ["flexmatch", "acr"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods fixmach", "Did you mean fixmatch"),
        ("--methods ,", "names nothing"),
        ("--methods acr --ulb_profile reversed,revesred", "ulb_profile cannot be"),
        ("--methods acr --imb_algorithm abc", "use --methods"),
        ("--methods acr --ulb_imb_ratio 10,1,-10", "--ulb_profile uniform"),
        ("--methods abc --algorithm flexmatch", "None of these methods builds on flexmatch"),
        ("--methods my_acr", "give --plugin"),
        ("--methods acr --plugin nowhere.py", "not a Python file"),
        ("--methods acr --plugin no.where", "neither a file nor a module"),
        ("--methods acr --jobs -1", "--jobs"),
        pytest.param(f"--methods acr --seeds {'1,' * 10_001}", "the limit is 10,000", id="too many runs"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # --plugin extends it
    run_failing_command("compare", "--c", "acr_digits", *flags.split())
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
