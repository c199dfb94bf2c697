"""Training on custom datasets: label propagation, other methods, nets and processes."""

import os
import shutil
import subprocess
import sys
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch

import usb_acr
from tests.cli.support import run_command
from tests.support import ROOT, assert_same_run, build_algorithm, build_loop, get_first_spec, load_latest, start_process
from usb_acr import UserError
from usb_acr.experiments.plan import plan_runs
from usb_acr.io.view_spec import ViewSpec
from usb_acr.launch import run_worker
from usb_acr.nets.timm_net import TimmNet
from usb_acr.settings.config_files import SHIPPED_CONFIGS
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.launcher import spawn_processes
from usb_acr.training.run_directory import RunDirectory


def run_python(script, *arguments, cwd):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    options = {"check": True, "stdout": subprocess.PIPE, "text": True, "cwd": cwd, "env": environment}
    return subprocess.run([sys.executable, "-c", script, *arguments], **options).stdout


def test_a_run_reports_its_metrics_and_the_unlabeled_prior(overrides, capsys):
    results = usb_acr.train("acr_folder", **overrides).results
    assert results["classes"] == ["=red", "green", "青"] and results["labeled_counts"] == [20, 10, 3]
    assert results["per_class_accuracy"] == [1, 1, 1] and results["scored_counts"] == [20, 10, 3]
    assert results["unlabeled_prior"] == pytest.approx([5 / 40, 10 / 40, 25 / 40], abs=0.06)
    output = capsys.readouterr()
    assert "by cross-validation on 33 labeled images in all 3 classes" in output.out
    assert "unlabeled prior" in output.out and "Open report.html" in output.out and "not evaluated" not in output.err


@pytest.mark.parametrize(("config", "is_changed"), [("acr_folder", False), ("acr_folder_finetune", True)])
def test_only_fine_tuning_changes_the_pretrained_weights(overrides, weights, config, is_changed):
    saved = load_latest(usb_acr.train(config, **overrides | {"num_train_iter": 3}))["model"]
    (trained,) = (value for name, value in saved.items() if name.endswith("patch_embed.proj.weight"))
    pretrained = torch.load(weights)["patch_embed.proj.weight"]
    assert torch.allclose(trained, pretrained, atol=1e-3) and torch.equal(trained, pretrained) != is_changed


@pytest.mark.parametrize("estimator", ["graph", "em"])
@pytest.mark.slow
def test_a_frozen_run_resumes_from_disk_backed_arrays_to_the_same_weights(overrides, estimator):
    overrides["acr_estimator"] = estimator
    usb_acr.train("acr_folder", **overrides, max_minutes=1e-9)
    resumed = usb_acr.train("acr_folder", **overrides, max_memory_gb=0)
    assert_same_run(resumed, usb_acr.train("acr_folder", **overrides, save_name="uninterrupted"))


@pytest.mark.slow
def test_fine_tuning_resumes_to_the_same_weights(overrides):
    overrides |= {"num_train_iter": 6, "num_eval_iter": 3}
    usb_acr.train("acr_folder_finetune", **overrides, max_minutes=1e-9)
    resumed = usb_acr.train("acr_folder_finetune", **overrides)
    assert_same_run(resumed, usb_acr.train("acr_folder_finetune", **overrides, save_name="uninterrupted"))


def test_cross_validation_is_at_chance_on_random_labels(overrides):
    """A head or a graph that had seen its fold would be far above chance."""
    images, labels = np.random.default_rng(0).integers(0, 256, (120, 32, 32, 3), dtype=np.uint8), np.arange(120) % 2
    run = usb_acr.train(labeled=(images, labels), **overrides)
    (low, high), model = run.results["balanced_accuracy_interval"], usb_acr.load(run)
    assert low < 0.5 < high and run.results["labeled_counts"] == [60, 60]
    assert np.mean([int(prediction.label) for prediction in model.predict(images)] == labels) > 0.9
    assert max(prediction.confidence for prediction in model.predict(images[:, ::-1])) < 0.8


def test_a_class_with_one_label_is_learned_and_not_evaluated(overrides, data_dir):
    for name in "1.png", "2.png":
        (data_dir / "labeled/青" / name).unlink()
    run = usb_acr.train("acr_folder", **overrides)
    assert run.results["scored_counts"] == [20, 10, 0]
    assert {prediction.label for prediction in usb_acr.load(run).predict(data_dir / "unlabeled/2")} == {"青"}


@pytest.mark.parametrize("config", ["acr_folder", "acr_folder_finetune"])
@pytest.mark.slow
def test_outliers_are_unknown_and_excluded_from_the_prior(config, overrides, data_dir, outlier_dir):
    shutil.copytree(outlier_dir, data_dir / "unlabeled/outliers")
    model = usb_acr.load(run := usb_acr.train(config, **overrides))
    assert all(prediction.unknown for prediction in model.predict(outlier_dir))
    assert sum(x.unknown for x in model.predict([data_dir / f"unlabeled/{i}" for i in range(3)])) <= 2
    assert run.results["unknown_share"] == pytest.approx(0.2, abs=0.04)
    assert run.results["unlabeled_prior"] == pytest.approx([5 / 40, 10 / 40, 25 / 40], abs=0.05)


@pytest.mark.parametrize(
    "changes", [{"algorithm": "flexmatch"}, {"acr_tau": 1}, {"net": "small_convnet", "freeze_backbone": False}]
)
def test_the_estimator_falls_back_to_em_where_the_graph_cannot_work(changes):
    values = resolve_settings("acr_folder", changes).to_dict()
    assert (values["acr_estimator"], values["val_share"]) == ("em", 0.2)
    with pytest.raises(UserError, match="The estimator graph"):
        resolve_settings("acr_folder", changes | {"acr_estimator": "graph"})


def test_the_schedule_depends_on_neither_the_estimator_nor_the_configs_path(tmp_path):
    configs = "acr_folder", shutil.copy(SHIPPED_CONFIGS["acr_folder"], tmp_path)
    schedules = [resolve_settings(config, {"acr_estimator": x}).optim for config in configs for x in ("auto", "em")]
    runs = plan_runs(["acr_folder"], "acr,fixmatch", {"data_dir": str(tmp_path)})[1]
    assert runs[0].net.uses_label_propagation and runs[0].optim.steps == 300
    assert [*schedules, runs[1].optim] == [runs[0].optim] * 5


def test_compare_evaluates_every_method_on_the_same_held_out_images(overrides):
    _, runs = plan_runs(["acr_folder"], "acr,abc,flexmatch", {key: str(value) for key, value in overrides.items()})
    assert [(run.data.val_share, run.net.uses_label_propagation) for run in runs] == [
        (0.2, True),
        (0.2, False),
        (0.2, False),
    ]
    assert len({run.to_dict()["acr_estimator"] for run in runs}) == 1  # or it would be an axis of the table


def test_a_baseline_trains_on_frozen_features(overrides):
    run = usb_acr.train("acr_folder", **overrides, imb_algorithm="abc")
    assert run.results["accuracy"] == usb_acr.load(run).evaluate()["accuracy"] > 0.6


def test_a_baseline_predicts_with_its_auxiliary_head_without_an_evaluation_set(overrides):
    run = usb_acr.train("acr_folder", **overrides | {"num_train_iter": 4}, imb_algorithm="abc", val_share=0)
    assert torch.equal(usb_acr.load(run).module.head.bias, load_latest(run)["ema_model"]["aux_classifier.bias"])


@pytest.mark.slow
def test_a_plugins_subclass_of_acr_gets_label_propagation(overrides, data_dir):
    flags = [f"--{key}={value}" for key, value in overrides.items()]
    flags += ["--c", "acr_folder", "--plugin", ROOT / "examples/smooth_acr.py", "--imb_algorithm", "smooth_acr"]
    (process := start_process(run_command, "train", *flags)).join()  # so that this process's registries stay clean
    assert process.exitcode == 0
    model = usb_acr.load(directory := overrides["save_dir"] / "acr_folder")
    results = RunDirectory(directory).read_results()
    assert (results["method"], results["scored_by"], results["accuracy"]) == ("smooth_acr", "cross-validation", 1)
    assert load_latest(directory)["layout"] and model.predict(data_dir / "unlabeled/1/0.png")[0].label == "green"


def test_a_timm_net_determines_the_preprocessing():
    settings = resolve_settings("acr_folder", {"net": "timm/inception_v3.tv_in1k"})
    assert (settings.net.use_pretrain, settings.views.img_size) == (True, 299)
    spec = ViewSpec.from_settings(resolve_settings("acr_folder", {"net": "timm/vit_tiny_patch16_224"}))
    assert (spec.mean, spec.interpolation) == ((0.5, 0.5, 0.5), "bicubic")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"net": "timm/resnet_18"}, "Did you mean timm/resnet18"),
        ({"net": "resnet50", "use_pretrain": True}, "timm/resnet50"),
        ({"net": "wrn_28_2", "pretrain_path": None}, "freeze random weights"),
        ({"pretrain_path": "missing.pth"}, "Cannot load the weights"),
        ({"data_dir": "missing"}, "not a directory"),
    ],
)
def test_an_invalid_net_or_data_dir_is_rejected(overrides, changes, message):
    with pytest.raises(UserError, match=message):
        usb_acr.train("acr_folder", **overrides | changes)


def test_a_timm_net_with_a_hidden_layer_in_its_head_trains(tiny):
    loop = build_loop(tiny, net="timm/mobilenetv3_small_050", use_pretrain=False, img_size=32, layer_decay=0.9)
    assert loop.run_step(get_first_spec(loop))["train/total_loss"].isfinite()


def test_a_usb_net_loads_only_matching_weights(tiny, tmp_path):
    model = build_algorithm(tiny, net="wrn_28_2", seed=5).model
    for name, module in ("matching.pth", model.backbone), ("other.pth", model):
        torch.save({"model": module.state_dict()}, tmp_path / name)
    loaded = build_algorithm(tiny, net="wrn_28_2", pretrain_path=str(tmp_path / "matching.pth")).model
    assert torch.equal(loaded.backbone.conv1.weight, model.backbone.conv1.weight)
    with pytest.raises(UserError, match="No weight in"):
        build_algorithm(tiny, net="wrn_28_2", pretrain_path=str(tmp_path / "other.pth"))


def count_embedded_images(settings, init_method):
    with patch.object(TimmNet, "extract_layers", autospec=True, side_effect=TimmNet.extract_layers) as spy:
        run_worker(settings, None, [], init_method)
    count = sum(len(call.args[1]) for call in spy.call_args_list)
    (settings.run.directory / f"embedded{os.environ['RANK']}").write_text(str(count))


@pytest.mark.slow
def test_each_process_computes_its_shard_of_the_features(overrides, tmp_path, monkeypatch):
    overrides |= {"precision": "fp32", "seed": 7}
    settings = resolve_settings("acr_folder", overrides)
    monkeypatch.setenv("USB_ACR_CACHE_DIR", str(tmp_path / "cache"))
    spawn_processes(partial(count_embedded_images, settings), 2, settings.hardware)
    counts = [int((settings.run.directory / f"embedded{rank}").read_text()) for rank in range(2)]
    assert min(counts) > 0 and sum(counts) <= 73 + 2  # and one blank image each, to build the net
    monkeypatch.setenv("USB_ACR_CACHE_GB", "0")
    sharded, expected = (usb_acr.train("acr_folder", **overrides, save_name=x).results for x in ("acr_folder", "one"))
    assert sharded["confusion"] == expected["confusion"]
    assert sharded["unlabeled_prior"] == pytest.approx(expected["unlabeled_prior"], abs=0.03)


@pytest.mark.slow
def test_a_custom_run_needs_no_usb_and_only_the_command_changes_the_allocator(overrides, data_dir, tmp_path):
    script = f"""
import sys, usb_acr, usb_acr.cli
calls = []
usb_acr.training.allocator.keep_freed_memory = lambda: calls.append("allocator")
run = usb_acr.train("acr_folder", **{ {key: str(value) for key, value in overrides.items()} })
usb_acr.load(run).predict(sys.argv[1])
calls.append("library")
usb_acr.cli.main(["predict", str(run.path), sys.argv[1]])
print(*calls, "semilearn" in sys.modules, (run.path / "report.html").exists())
"""
    assert run_python(script, data_dir, cwd=tmp_path).splitlines()[-1] == "library allocator False True"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("config", ["acr_folder", "acr_folder_finetune"])
def test_a_gpu_run_predicts_alike_on_a_cpu_and_exports(overrides, data_dir, config, tmp_path):
    run = usb_acr.train(config, **overrides | {"device": "cuda"})
    on_gpu, on_cpu = (usb_acr.load(run, device).probabilities(data_dir / "unlabeled") for device in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, abs=0.1)
    run_command("export", run.path, "--out", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size
