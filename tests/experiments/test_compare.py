"""`usb-acr compare`: its subprocesses and its output files."""

import pytest

import usb_acr
from tests.cli.support import run_failing_command
from tests.support import TINY, load_latest, read_metrics, read_table, snapshot_files, write_config
from usb_acr.experiments.plan import plan_runs
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.signals import TIME_LIMIT, StopCondition


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "tiny.yaml", TINY)


@pytest.mark.slow
@pytest.mark.usefixtures("with_pages")
def test_compare_skips_finished_runs_resumes_others_and_continues_after_a_failure(config, tmp_path, capsys):
    root, runs = plan_runs([config], "fixmatch,acr", {"save_dir": str(tmp_path)})
    finished, unfinished = usb_acr.train(runs[0].to_dict()), usb_acr.train(runs[1].to_dict(), max_minutes=1e-9)
    assert finished.results and not unfinished.results and root == tmp_path / "compare"
    snapshot = snapshot_files(finished)

    flags = "--methods", "fixmatch,acr", "--save_dir", tmp_path, "--ulb_num_labels", "9000,90", "--jobs", 2
    run_failing_command("compare", "--c", config, *flags, status=1)
    stderr, rows = capsys.readouterr().err, read_table(root / "table.csv")
    assert "1 already finished" in stderr and stderr.count("Lower num_labels or ulb_num_labels") == 2
    assert snapshot_files(finished) == snapshot and "Resuming" in unfinished.path.with_suffix(".log").read_text()
    assert [(row["ulb_num_labels"], row["method"], row["finished"]) for row in rows] == [
        ("90", "fixmatch", "1"),
        ("90", "acr", "1"),
        ("9000", "fixmatch", "0"),
        ("9000", "acr", "0"),
    ]
    assert float(rows[0]["last_mean"]) == pytest.approx(100 * finished.results["accuracy"])
    assert all("unfinished" in (root / name).read_text() for name in ("table.md", "table.tex", "report.html"))


def test_results_of_a_run_with_other_settings_are_not_tabulated(config, tmp_path, capsys):
    _, (settings,) = plan_runs([config], "acr", {"save_dir": str(tmp_path)})
    usb_acr.train(settings.to_dict(), lr=0.5)
    run_failing_command("compare", "--c", config, "--methods", "acr", "--save_dir", tmp_path, status=1)
    captured = capsys.readouterr()
    assert "lr was 0.5" in captured.err and "unfinished" in captured.out


@pytest.mark.parametrize("name", ["table.csv", "report.html"])
def test_unrelated_file_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("unrelated")
    run_failing_command("compare", "--c", "acr_digits", "--methods", "acr", "--save_name", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["unrelated"]


@pytest.mark.slow
def test_error_of_a_diverged_run_is_reported(config, tmp_path, capsys):
    run_failing_command("compare", "--c", config, "--methods", "acr", "--lr", "1e30", "--save_dir", tmp_path, status=1)
    assert "failed: usb-acr: error: The loss or the weights are no longer finite" in capsys.readouterr().err


def test_max_minutes_limits_the_command_and_unfinished_runs_exit_with_status_3(config, tmp_path, capsys):
    root, (first, _) = plan_runs([config], "acr", {"save_dir": str(tmp_path), "seed": "0,1"})
    usb_acr.train(first.to_dict())
    flags = "--methods", "acr", "--seeds", "0,1", "--save_dir", tmp_path, "--max_minutes", 1e-9
    run_failing_command("compare", "--c", config, *flags, status=3)
    assert "max_minutes" in capsys.readouterr().err and not (root / "tiny/acr/seed1").exists()
    assert [(row["finished"], row["runs"]) for row in read_table(root / "table.csv")] == [("1", "2")]


@pytest.mark.slow
def test_active_run_saves_when_max_minutes_is_over(config, tmp_path, monkeypatch):
    directory = tmp_path / "compare/tiny/num_train_iter=1000000/acr/seed0"
    monkeypatch.setattr(
        StopCondition, "get_reason", lambda _: TIME_LIMIT * bool(RunDirectory(directory).read_metrics())
    )
    flags = "--methods", "acr", "--save_dir", tmp_path, "--num_train_iter", 10**6, "--max_minutes", 60
    run_failing_command("compare", "--c", config, *flags, status=3)
    saved = load_latest(directory)
    assert saved["it"] >= read_metrics(directory)[-1]["step"] and saved["settings"]["max_minutes"] is None
