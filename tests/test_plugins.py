"""Algorithms, nets and datasets that plugins register."""

import json
import runpy
import sys

import numpy as np
import pytest
import semilearn.nets
import torch
from semilearn.algorithms.utils import SSL_Argument
from semilearn.core import ImbAlgorithmBase
from semilearn.core.utils import IMB_ALGORITHMS
from torch import nn

import usb_acr
from tests.cli.support import run_command, run_failing_command
from tests.support import (
    ROOT,
    TINY,
    assert_same_run,
    build_algorithm,
    load_latest,
    make_random_images,
    read_metrics,
    read_python_examples,
    read_table,
    snapshot_files,
    write_config,
)
from usb_acr import UserError, plugins
from usb_acr.settings.registry import DATASETS, METHODS, NETS
from usb_acr.training.signals import StopCondition

ALGORITHM_PLUGIN, NET_PLUGIN = (ROOT / "examples" / name for name in ("smooth_acr.py", "own_net.py"))
ACR = IMB_ALGORITHMS["acr"]


@pytest.fixture(autouse=True)
def unload_plugins(monkeypatch):
    """Returns a function that restores the registries. It also runs after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    registries = [IMB_ALGORITHMS._dict, vars(semilearn.nets), *(each.entries for each in (METHODS, DATASETS, NETS))]
    snapshots = [dict(registry) for registry in registries]

    def restore_registries():
        plugins.loaded_plugins.clear()
        sys.modules.pop(NET_PLUGIN.stem, None)
        for registry, snapshot in zip(registries, snapshots, strict=True):
            registry.clear()
            registry.update(snapshot)

    yield restore_registries
    restore_registries()


@pytest.mark.slow
def test_compare_trains_a_plugin_in_a_subprocess_and_tabulates_it(tmp_path, unload_plugins):
    config, root = write_config(tmp_path / "tiny.yaml", TINY), tmp_path / "compare"
    stock = usb_acr.train(config, save_dir=root, save_name="tiny/acr/seed0")  # which saves a subprocess
    flags = "--methods", "acr,smooth_acr", "--smoothing", 0.5, "--save_dir", tmp_path
    run_command("compare", "--c", config, "--plugin", ALGORITHM_PLUGIN, *flags)
    assert [(row["dataset"], row["method"], row["finished"]) for row in read_table(root / "table.csv")] == [
        ("digits", "acr", "1"),
        ("digits", "smooth_acr", "1"),
    ]
    smooth = root / "tiny/smoothing=0.5/smooth_acr/seed0"
    assert abs(read_metrics(smooth)[-1]["train/sup_loss"] - read_metrics(stock)[-1]["train/sup_loss"]) > 0.01

    unload_plugins()  # only training needs it
    results = json.loads((smooth / "results.json").read_text())
    assert results["method"] == "smooth_acr" and usb_acr.load(smooth).evaluate()["accuracy"] == results["accuracy"]
    run_command("report", root, "--out", tmp_path / "all.html")
    with pytest.raises(UserError, match="give --plugin"):
        usb_acr.train(smooth / "config.yaml")


def test_plugin_option_is_validated_and_immutable(tiny):
    plugins.load_plugins([str(ALGORITHM_PLUGIN)])
    usb_acr.train(tiny, imb_algorithm="smooth_acr")
    with pytest.raises(UserError, match=r"smoothing was 0\.1 and is now 0\.2"):
        usb_acr.train(tiny, imb_algorithm="smooth_acr", smoothing="0.2")
    with pytest.raises(UserError, match="smoothing cannot be 'much'"):
        usb_acr.train(tiny, imb_algorithm="smooth_acr", smoothing="much")
    with pytest.raises(UserError, match="smoothing is not a setting"):
        usb_acr.train(tiny, smoothing=0.2)


@pytest.mark.parametrize("method", ["acr", "abc", "None"])
def test_net_with_only_forward_and_num_features_trains_and_evaluates(
    method, tiny, tmp_path, unload_plugins, monkeypatch, capsys
):
    monkeypatch.chdir(NET_PLUGIN.parent)
    config, run = write_config(tmp_path / "tiny.yaml", tiny), tmp_path / "runs/run"
    run_command("train", "--c", config, "--plugin", NET_PLUGIN.stem, "--net", "two_layers", "--imb_algorithm", method)
    unload_plugins()
    run_failing_command("eval", run)
    assert "give --plugin" in capsys.readouterr().err
    run_command("eval", run, "--plugin", NET_PLUGIN)
    assert f"Accuracy {json.loads((run / 'results.json').read_text())['accuracy']:.2%}" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["custom", "acr"])
def test_subclass_state_resumes_through_get_save_dict_and_load_model(name, tiny, monkeypatch):
    @IMB_ALGORITHMS.register(name)
    class RampedPenalty(ACR):
        def __init__(self, args, net_builder, tb_log=None, logger=None):
            super().__init__(args, net_builder, tb_log, logger)
            self.weight = torch.zeros(()).cuda(self.gpu)

        def train_step(self, *args, **kwargs):
            out_dict, log_dict = super().train_step(*args, **kwargs)
            self.weight += 0.01
            deviation = self.model.module.balanced(out_dict["feat"]["x_ulb_s"][0]).std()
            out_dict["loss"] = out_dict["loss"] + self.weight.item() * deviation
            return out_dict, log_dict | {"train/weight": self.weight.item()}

        def get_save_dict(self):
            return super().get_save_dict() | {"weight": self.weight}

        def load_model(self, load_path):
            saved = super().load_model(load_path)
            self.weight = saved["weight"].cuda(self.gpu)
            return saved

    expected = usb_acr.train(tiny, imb_algorithm=name, save_name="uninterrupted")
    monkeypatch.setattr(StopCondition, "get_reason", lambda _: 1)
    assert_same_run([usb_acr.train(tiny, imb_algorithm=name) for _ in range(12)][-1], expected)
    assert read_metrics(expected)[-1]["train/weight"] == pytest.approx(0.12) and expected.results["method"] == name


def test_plugin_can_redeclare_an_existing_key(tiny):
    @IMB_ALGORITHMS.register("custom")
    class Tempered(ACR):
        @staticmethod
        def get_argument():
            return [*ACR.get_argument(), SSL_Argument("--T", float, 2.0), SSL_Argument("--ema_p", float, 0.5)]

    args = build_algorithm(tiny, imb_algorithm="custom", T="4").args
    assert (args.T, args.ema_p, args.acr_warmup_steps) == (4, 0.5, 2)


@pytest.mark.slow
def test_usb_attributes_override_the_settings(tiny):
    @IMB_ALGORITHMS.register("custom")
    class Overriding(ACR):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.p_cutoff, self.lambda_u, self.ema_m, self.clip_grad = 0.6, 0.5, 0.1, 2

    expected = usb_acr.train(tiny, p_cutoff=0.6, ulb_loss_ratio=0.5, ema_m=0.1, clip_grad=2, save_name="expected")
    assert_same_run(usb_acr.train(tiny, imb_algorithm="custom"), expected)


def test_state_that_weights_only_cannot_load_is_rejected(tiny):
    @IMB_ALGORITHMS.register("custom")
    class WithArray(ACR):
        def get_save_dict(self):
            return super().get_save_dict() | {"counts": np.ones(3)}

    with pytest.raises(UserError, match="numpy"):
        usb_acr.train(tiny, imb_algorithm="custom")


class NegatedLinear(nn.Linear):
    def forward(self, features):
        return -super().forward(features)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["head", "layers", "output"])
def test_load_predicts_with_the_head_that_a_subclass_evaluates(change, tiny, unload_plugins):
    class WithHead(ACR):
        def set_model(self):
            model = super().set_model()
            model.balanced = NegatedLinear(model.num_features, self.num_classes)
            return model

    class WithOutput(ACR):
        def evaluate(self, eval_dest="eval", out_key="logits", return_logits=False):
            return super().evaluate(eval_dest, "logits_standard", return_logits)

    class WithLayers(ACR):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            for block in *self.model.backbone.blocks, *self.ema_model.backbone.blocks:
                block[3] = nn.Tanh()

    IMB_ALGORITHMS["custom"] = {"head": WithHead, "layers": WithLayers, "output": WithOutput}[change]
    run = usb_acr.train(tiny, imb_algorithm="custom", num_train_iter=40, num_eval_iter=20, precision="fp32")
    assert usb_acr.load(run).evaluate()["per_class_accuracy"] == run.results["per_class_accuracy"]
    assert run.results["accuracy"] == read_metrics(run)[-1]["eval/top-1-acc"]
    unload_plugins()
    if change == "output":
        assert usb_acr.load(run).module.head is None
    else:
        with pytest.raises(UserError, match="give --plugin"):
            usb_acr.load(run)


@pytest.mark.parametrize("parent", [ImbAlgorithmBase, IMB_ALGORITHMS["abc"]], ids=["base", "abc"])
def test_plugin_can_derive_from_any_imbalanced_algorithm(parent, tiny):
    @IMB_ALGORITHMS.register("custom")
    class HalvedLoss(parent):
        def train_step(self, *args, **kwargs):
            out_dict, log_dict = super().train_step(*args, **kwargs)
            return out_dict | {"loss": out_dict["loss"] / 2}, log_dict

    tiny |= {"num_log_iter": 1, "num_train_iter": 4, "algorithm": "fixmatch"}
    run = usb_acr.train(tiny, imb_algorithm="custom")
    stock = usb_acr.train(tiny, imb_algorithm=None if parent is ImbAlgorithmBase else "abc", save_name="stock")
    assert read_metrics(run)[0]["train/total_loss"] == read_metrics(stock)[0]["train/total_loss"] / 2
    assert run.results["method"] == "custom" and load_latest(run)["layout"] == load_latest(stock)["layout"]


def test_documented_method_dataset_and_net_train_together(tiny, tmp_path):
    for index, example in enumerate(read_python_examples("extending.md")):
        (tmp_path / f"{index}.py").write_text(example)
        runpy.run_path(tmp_path / f"{index}.py")
    for subset, count in ("train", 60), ("test", 6):
        np.savez(tmp_path / f"{subset}.npz", images=make_random_images(count, 8), labels=np.arange(count) % 2)
    split = {"num_labels": 10, "lb_imb_ratio": 2, "ulb_num_labels": 10, "ulb_imb_ratio": 2}
    names = {"imb_algorithm": "self_training", "dataset": "pets", "net": "linear"}
    run = usb_acr.train(tiny, **names, **split, data_dir=tmp_path, self_training_weight=0.5)
    assert run.results["method"] == "self_training" and run.results["labeled_counts"] == [10, 5]
    assert usb_acr.load(run).evaluate()["accuracy"] == run.results["accuracy"]


WEIGHTED_PLUGIN = """
from semilearn.core.utils import IMB_ALGORITHMS

from loss_weight import WEIGHT


@IMB_ALGORITHMS.register("weighted")
class Weighted(IMB_ALGORITHMS["acr"]):
    def train_step(self, **batch):
        out_dict, log_dict = super().train_step(**batch)
        return out_dict | {"loss": 1 * WEIGHT * out_dict["loss"]}, log_dict
"""


@pytest.fixture
def reload_plugin(tmp_path, unload_plugins, monkeypatch):
    """Writes a plugin and a module that it imports. Returns a function that loads a plugin as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "weighted.py").write_text(WEIGHTED_PLUGIN)
    (tmp_path / "loss_weight.py").write_text("WEIGHT = 1")

    def load_plugin(name="weighted.py"):
        unload_plugins()
        sys.modules.pop("loss_weight", None)
        plugins.load_plugins([str(tmp_path / name)])

    load_plugin()
    yield load_plugin
    sys.modules.pop("loss_weight", None)


@pytest.mark.parametrize("edited_file", ["weighted.py", "loss_weight.py"])
@pytest.mark.parametrize("max_minutes", [None, 1e-9], ids=["finished", "unfinished"])
def test_run_of_other_plugin_code_is_not_reused(edited_file, max_minutes, reload_plugin, tiny, tmp_path):
    run = usb_acr.train(tiny, imb_algorithm="weighted", max_minutes=max_minutes)
    snapshot, path = snapshot_files(run), tmp_path / edited_file
    path.write_text((original := path.read_text()).replace("1", "0"))
    reload_plugin()
    with pytest.raises(UserError, match=r"other plugin code: weighted\.py"):
        usb_acr.train(tiny, imb_algorithm="weighted")
    assert snapshot_files(run) == snapshot

    path.write_text(original)
    (tmp_path / "weighted.py").rename(tmp_path / "renamed.py")
    reload_plugin("renamed.py")
    assert len(usb_acr.train(tiny, imb_algorithm="weighted").results["provenance"]["plugins"]) == 1


def test_compare_drops_the_run_of_an_edited_plugin_and_keeps_the_stock_run(reload_plugin, tmp_path, capsys):
    config = write_config(tmp_path / "tiny.yaml", TINY)
    for name in "acr", "weighted":
        usb_acr.train(config, imb_algorithm=name, save_dir=tmp_path / "compare", save_name=f"tiny/{name}/seed0")
    (tmp_path / "loss_weight.py").write_text("WEIGHT = 0")
    reload_plugin()
    run_failing_command("compare", "--c", config, "--methods", "acr,weighted", "--save_dir", tmp_path, status=1)
    stderr, rows = capsys.readouterr().err, read_table(tmp_path / "compare/table.csv")
    assert "1 already finished" in stderr and "other plugin code" in stderr
    assert [(row["method"], row["finished"]) for row in rows] == [("acr", "1"), ("weighted", "0")]


@pytest.mark.parametrize("source", ["import torch", WEIGHTED_PLUGIN.replace("weighted", "acr")], ids=["none", "acr"])
def test_plugin_that_registers_nothing_or_replaces_the_method_changes_the_run(source, reload_plugin, tiny, tmp_path):
    usb_acr.train(tiny)
    (tmp_path / "patch.py").write_text(source)
    reload_plugin("patch.py")
    with pytest.raises(UserError, match=r"other plugin code: patch\.py"):
        usb_acr.train(tiny)
