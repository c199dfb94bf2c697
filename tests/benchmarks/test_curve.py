"""The plot of a run against the published reference runs."""

import pytest

from benchmarks import curve
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.run_directory import RunDirectory


def write_unfinished_run(path, accuracies, **overrides):
    directory = RunDirectory(path)
    with directory.lock():
        directory.initialize(resolve_settings(curve.CONFIG, curve.SPLIT | overrides), 0)
        for step, accuracy in accuracies.items():
            directory.append_metrics({"step": step, "eval/top-1-acc": accuracy, "train/tau": 1.5}, sync=False)
    return path


def test_unfinished_run_is_plotted_up_to_the_last_reference_step(tmp_path):
    run = write_unfinished_run(tmp_path / "run", {1024: 0.25, 8192: 0.5, 9216: 0.75}, seed=2, num_eval_iter=1024)
    accuracy_axes, tau_axes = curve.plot_curves(curve.load_comparable_run(run)).axes
    assert [line.get_ydata()[-1] for line in accuracy_axes.lines] == [*curve.REFERENCE_ACCURACY[8192], 0.5]
    assert tau_axes.lines[-1].get_xydata().tolist() == [[1024, 1.5], [8192, 1.5]]
    curve.main([str(run), "--out", str(tmp_path / "curve.svg")])
    assert "Ma et al." in (tmp_path / "curve.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("accuracies", "overrides", "message"),
    [
        ({1024: 0.25}, {"num_labels": 500}, "differs in num_labels"),
        ({1024: 0.25}, {"acr_estimator": "counts"}, "differs in acr_estimator"),
        ({9216: 0.75}, {}, "no evaluation"),
    ],
)
def test_incomparable_run_is_rejected(tmp_path, capsys, accuracies, overrides, message):
    run = write_unfinished_run(tmp_path / "run", accuracies, **overrides)
    with pytest.raises(SystemExit):
        curve.main([str(run), "--out", str(tmp_path / "curve.svg")])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "curve.svg").exists()


@pytest.mark.parametrize(
    ("run", "output", "message"),
    [(".", "curve.svg", "several runs"), ("a", "curve.png", "end in .svg"), ("a", "missing/curve.svg", "No such")],
)
def test_invalid_path_is_reported(tmp_path, capsys, run, output, message):
    for name in "ab":
        write_unfinished_run(tmp_path / name, {1024: 0.25})
    with pytest.raises(SystemExit):
        curve.main([str(tmp_path / run), "--out", str(tmp_path / output)])
    assert message in capsys.readouterr().err
