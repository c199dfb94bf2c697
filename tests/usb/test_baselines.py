"""USB's algorithms on this package's training loop."""

import dataclasses
from functools import cache

import numpy as np
import pytest
import torch
from semilearn.algorithms.fixmatch import FixMatch
from semilearn.imb_algorithms.abc.abc import ABC
from semilearn.imb_algorithms.daso.daso import DASO

import usb_acr
from tests.support import TINY, assert_same_run, build_algorithm, get_run_directory, load_latest, read_metrics
from usb_acr.data.readers.parts import Benchmark
from usb_acr.experiments.plan import get_method_overrides
from usb_acr.settings.registry import METHODS
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.hardware import Hardware
from usb_acr.training.signals import StopCondition

ALL_METHODS = [*sorted(METHODS.entries), "fixmatch+la", "daso+la", "supervised+la"]
VIEW_COUNTS = {"supervised": 1, "simclr": 2, "simpro": 4, "acr": 4}
# So that every phase of every baseline is reached in 12 steps.
SHORT_PHASES = {
    "epoch": 4,
    "darp_warmup_epochs": 1,
    "darp_num_refine_iter": 4,
    "cossl_warm_epoch": 2,
    "cossl_tfe_warm_epoch": 1,
    "cossl_tfe_warm_bs": 16,
    "tras_warmup_epochs": 1,
    "crest_num_gens": 3,
    "daso_num_pretrain_iter": 3,
    "daso_num_pl_dist_iter": 2,
    "debiaspl_ema_p": 0.5,
    "simclr_pretrain_share": 0.6,
    "simpro_period": 3,
    "ema_m": 0.5,
    "abc_p_cutoff": 0.2,
    "precision": "fp32",
}


def build_settings(method, save_dir, **overrides):
    location = {"save_dir": save_dir, "save_name": method}
    return {**TINY, **SHORT_PHASES, **get_method_overrides(method), **location, **overrides}


def mark_cossl_slow(methods):
    return [pytest.param(method, marks=[pytest.mark.slow] * (method == "cossl")) for method in methods]


@pytest.fixture(scope="session")
def get_run(tmp_path_factory):
    """Returns a method's uninterrupted run, which is trained on first use."""
    save_dir = tmp_path_factory.mktemp("baselines")
    return cache(lambda method: usb_acr.train(build_settings(method, save_dir)))


def load_layer_weights(run):
    """Of the first layer and the head that predicts. CoSSL changes only the latter."""
    saved = load_latest(run)
    head = saved["layout"]["head"] or f"{saved['layout']['net']}classifier."
    return torch.cat([next(iter(saved["model"].values())).flatten(), saved["model"][f"{head}weight"].flatten()])


@pytest.mark.parametrize("method", mark_cossl_slow(ALL_METHODS))
def test_method_shares_split_and_schedule_with_fixmatch_but_not_weights(get_run, method):
    run, fixmatch = get_run(method), get_run("fixmatch")
    assert (run.results["method"], run.results["steps"]) == (method, 12)
    torch.testing.assert_close(load_latest(run)["split"], load_latest(fixmatch)["split"])
    assert [line["step"] for line in read_metrics(run) if "eval/top-1-acc" in line] == [4, 8, 12]
    if not method.startswith("crest"):
        assert [line["lr"] for line in read_metrics(run)] == [line["lr"] for line in read_metrics(fixmatch)]
    assert torch.allclose(load_layer_weights(run), load_layer_weights(fixmatch), atol=1e-4) == (method == "fixmatch")
    assert run.results["images_per_step"] == 8 * VIEW_COUNTS.get(method.removesuffix("+la"), 3)
    assert usb_acr.load(run).evaluate()["per_class_accuracy"] == run.results["per_class_accuracy"]


@pytest.mark.parametrize("method", mark_cossl_slow(ALL_METHODS))
def test_weights_do_not_depend_on_the_hidden_labels(get_run, method, tmp_path, monkeypatch):
    expected, settings = get_run(method), build_settings(method, tmp_path)

    def load_with_random_labels(*arguments, load=Benchmark.load_dataset):
        info = (dataset := load(*arguments)).info
        random_labels = np.random.default_rng(0).integers(0, 10, len(info.hidden_labels))
        hidden_labels = np.where(info.is_unlabeled, random_labels, info.hidden_labels)
        return dataset._replace(info=dataclasses.replace(info, hidden_labels=hidden_labels))

    monkeypatch.setattr(Benchmark, "load_dataset", load_with_random_labels)
    if method in ("simclr", "simpro"):
        counts = usb_acr.train(settings).results["unlabeled_counts"]
    else:
        algorithm = build_algorithm(settings)
        algorithm.train()
        assert (algorithm.dataset_dict["train_ulb"].targets == -1).all()
        counts = algorithm.source.info.unlabeled_counts
    assert counts != expected.results["unlabeled_counts"]
    assert_same_run(get_run_directory(settings), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(METHODS.entries.keys() - {"acr"}))
def test_resumed_baseline_equals_an_uninterrupted_one(get_run, method, tmp_path, monkeypatch):
    expected, stops = get_run(method), iter(step in (4, 6, 8, 10) for step in range(1, 12))
    monkeypatch.setattr(StopCondition, "get_reason", lambda _: next(stops))
    runs = [usb_acr.train(build_settings(method, tmp_path)) for _ in range(5)]
    assert [run.results is None for run in runs] == [True] * 4 + [False]
    if method == "cossl":  # its additional data loaders restart
        metrics = read_metrics(runs[-1])
        assert metrics[:4] == read_metrics(expected)[:4] and "train/tea_loss" in metrics[-1]
    else:
        assert_same_run(runs[-1], expected)


@pytest.mark.slow
def test_cossl_trains_the_backbone_like_fixmatch_and_a_separate_head(get_run):
    cossl, fixmatch = (load_latest(get_run(name)) for name in ("cossl", "fixmatch"))
    net = {name: cossl["model"][f"backbone.{name}"] for name in fixmatch["model"]}
    torch.testing.assert_close(net, dict(fixmatch["model"]), atol=1e-3, rtol=1e-3)
    assert cossl["layout"]["head"] == "teacher_classifier." and cossl["tfe_optimizer"]["state"]


@pytest.mark.slow
def test_cossl_skips_its_head_update_when_fp16_overflows(tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "build_loss_scaler", lambda _: torch.GradScaler("cpu", init_scale=2.0**60))
    saved = load_latest(usb_acr.train(build_settings("cossl", tmp_path, precision="fp16")))
    assert saved["loss_scaler"]["scale"] == 2**48 and not saved["tfe_optimizer"]["state"]


def test_train_step_is_inherited_from_usb():
    algorithm = build_algorithm(TINY, **get_method_overrides("daso+abc"))
    classes = [each for each in type(algorithm).__mro__ if "train_step" in vars(each)]
    assert classes[1:4] == [ABC, DASO, FixMatch]


def test_logit_adjustment_shifts_only_the_labeled_loss():
    plain, adjusted = (
        build_algorithm(TINY, **get_method_overrides(name), la_tau=2, precision="fp32") for name in ("abc", "abc+la")
    )
    batch, logs = plain.batch_loader.build_batch(next(plain.batch_loader.iter_specs(0, 1))), []
    for algorithm in plain, adjusted:
        algorithm.adapter.get_state()
        torch.manual_seed(0)
        out_dict, log_dict = algorithm.train_step(**algorithm.process_batch(**batch))
        logs.append(log_dict)
    counts = torch.tensor(plain.source.info.labeled_counts)
    logits = plain.net.classifier(out_dict["feat"]["x_lb"]) + 2 * (counts / counts.sum()).log()
    expected = torch.nn.functional.cross_entropy(logits, batch["y_lb"])
    assert logs[1]["train/sup_loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert all(logs[0][key] == logs[1][key] for key in ("train/unsup_loss", "train/abc_loss"))


def test_crest_extends_the_labeled_set_and_restarts_the_schedule(get_run):
    run = get_run("crest")
    rates, (indices, labels) = [line["lr"] for line in read_metrics(run)], load_latest(run)["rival"]["promoted"]
    assert rates[:2] == rates[2:4] == rates[4:] and rates[0] > rates[1]
    assert len(set(indices)) == len(labels) > 0


def test_crest_selects_by_class_rank_and_not_by_class_index():
    algorithm = build_algorithm(TINY, **get_method_overrides("crest"), lb_imb_ratio=-10, ulb_imb_ratio=10)
    logits = torch.eye(10).repeat(30, 1).numpy()
    algorithm.evaluate = lambda *_, **__: {"eval_ulb/logits": logits}
    indices, labels = algorithm.select_confident()
    assert labels == [index % 10 for index in indices]
    assert (labels.count(1), labels.count(9)) == (30, int(30 * 0.1 ** (1 / 3)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["daso+abc", "saw", "cossl"])
def test_baseline_trains_with_usb_data_loader_and_net(method, tmp_path):
    overrides = {"feed": "usb", "net": "wrn_28_2", "num_train_iter": 4, "batch_size": 2, "ulb_num_labels": 20}
    assert usb_acr.train(build_settings(method, tmp_path, **overrides)).results["steps"] == 4


@pytest.mark.slow
def test_baseline_trains_on_frozen_features(tiny, weights):
    net = {"net": "timm/test_vit", "pretrain_path": weights, "img_size": 32, "freeze_backbone": True}
    optimization = {"num_train_iter": 60, "num_eval_iter": 60, "batch_size": 32, "precision": "fp32"}
    split = {"num_labels": 100, "lb_imb_ratio": 1, "ulb_num_labels": 10}
    run = usb_acr.train(tiny, **net, **optimization, **split, stored_views=1, imb_algorithm="abc")
    assert run.results["accuracy"] == usb_acr.load(run).evaluate()["accuracy"] > 0.6


def test_usb_config_keeps_its_phase_lengths_unless_the_run_is_shortened():
    config = {"algorithm": "fixmatch", "imb_algorithm": "darp", "num_train_iter": 262144, "epoch": 256}
    config |= {"darp_warmup_epochs": 100}
    assert resolve_settings(config).to_dict()["darp_warmup_epochs"] == 100
    assert resolve_settings(config, {"num_train_iter": 1000}).to_dict()["darp_warmup_epochs"] == 7
    assert resolve_settings({"algorithm": "fixmatch"}).method.label == "fixmatch"


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("acr+la", {}, "adjusts its logits itself"),
        ("simpro+la", {}, "takes no logit_adjustment"),
        ("simclr", {"feed": "usb"}, "Set feed to device"),
        ("abc", {"compile": True}, "cannot be compiled"),
        ("abc", {"algorithm": "supervised"}, "builds on fixmatch"),
        ("tras", {"tras_warmup_epochs": 4}, "would not start"),
        ("daso", {"daso_num_pl_dist_iter": 9}, "before it has counted"),
        ("cossl", {"net": "vit_tiny_patch2_32", "img_size": 32}, "USB's ViTs"),
        ("cossl", {"lb_imb_ratio": 1}, "unequal numbers"),
        ("cossl", {"cossl_tfe_warm_bs": 13}, "last batch of one"),
        ("crest", {"crest_pro_dist_align": True}, "that sets it"),
        ("crest+", {"feed": "usb"}, "needs the device loader"),
        ("crest", {"crest_num_gens": 13}, "crest_num_gens"),
    ],
)
def test_unsupported_settings_are_rejected(method, overrides, message, tmp_path):
    with pytest.raises(usb_acr.UserError, match=message):
        usb_acr.train(build_settings(method, tmp_path, **overrides))
