"""Which stages `python -m benchmarks.gpu` runs. They are mocked, and so is the clock."""

from types import SimpleNamespace

import pytest

from benchmarks import gpu

MINUTES = {"pytest": 3, "benchmarks": 7, "usb_acr": 4}


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Runs the command, and returns the stages' commands by module, and its exit message."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(gpu, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(gpu, "ON_GPU", True)

    def run_command(*flags, failing=()):
        started = {}

        def run_stage(arguments, _):
            started[arguments[0]] = arguments
            clock.now += 60 * MINUTES[arguments[0]]
            if arguments[0] == "usb_acr" and float(arguments[-1]) > MINUTES["usb_acr"]:
                (tmp_path / "run").mkdir()
                (tmp_path / "run" / "results.json").touch()
            return arguments[0] not in failing, ""

        monkeypatch.setattr(gpu, "_run_module", run_stage)
        try:
            gpu.main(["--out", str(tmp_path), *flags])
        except SystemExit as error:
            return started, error.code
        return started, None

    return run_command


def test_short_calls_continue_and_no_stage_starts_without_enough_time(run_command):
    calls = [run_command("--minutes", "9") for _ in range(4)]
    assert [list(started) for started, _ in calls] == [["pytest"], ["benchmarks", "usb_acr"], ["usb_acr"], []]
    assert [bool(message) for _, message in calls] == [True, True, False, False]


@pytest.mark.parametrize(("module", "stage"), [("pytest", "tests"), ("benchmarks", "speed")])
def test_a_failed_stage_blocks_no_other_and_is_retried(run_command, module, stage):
    started, message = run_command(failing=[module])
    assert "usb_acr" in started and f"unfinished: {stage}." in message
    started, message = run_command()
    assert (list(started), message) == ([module], None)


def test_without_a_gpu_only_a_rehearsal_runs(run_command, monkeypatch):
    monkeypatch.setattr(gpu, "ON_GPU", False)
    assert run_command() == ({}, 2)
    assert list(run_command("--rehearse", "--stages", "speed")[0]) == ["benchmarks"]
