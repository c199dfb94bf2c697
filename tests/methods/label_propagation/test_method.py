"""Runs of label propagation on a benchmark dataset."""

import json

import numpy as np
import pytest
import torch

import usb_acr
from tests.support import assert_same_run, load_latest, read_metrics
from tests.training.support import stop_after
from usb_acr.methods.label_propagation.method import estimate_prior_by_em

FINE_TUNING = {"freeze_backbone": False, "optim": "AdamW", "lr": 5e-5, "layer_decay": 0.7}


@pytest.fixture(scope="module")
def frozen_run(propagation_settings, tmp_path_factory):
    return usb_acr.train(propagation_settings, save_dir=tmp_path_factory.mktemp("frozen"))


@pytest.fixture(scope="module")
def fine_tuned_run(propagation_settings, tmp_path_factory):
    return usb_acr.train(propagation_settings, **FINE_TUNING, save_dir=tmp_path_factory.mktemp("fine_tuned"))


def test_results_json_reports_the_test_set_and_the_unlabeled_prior(frozen_run):
    results = json.loads((frozen_run.path / "results.json").read_text())
    assert results == frozen_run.results
    expected = {"method": "acr", "steps": 6, "images_per_step": 16, "scored_by": "held-out images"}
    expected |= {"labeled_counts": [30, 23, 17, 13, 10, 8, 6, 5, 3, 3], "scored_counts": [50] * 10}
    assert {key: results[key] for key in expected} == expected and "tau" not in results
    assert results["accuracy"] == read_metrics(frozen_run)[-1]["eval/top-1-acc"] > 0.7
    assert results["unknown_share"] < 0.1
    true_prior = np.divide(results["unlabeled_counts"], 364)  # its total variation from the labeled prior is 0.57
    assert sum(results["unlabeled_prior"]) == pytest.approx(1) == sum(results["acr_estimate"])
    assert np.abs(results["unlabeled_prior"] - true_prior).sum() / 2 < 0.35


def test_loaded_frozen_model_reproduces_the_results(frozen_run):
    assert usb_acr.load(frozen_run).evaluate()["per_class_accuracy"] == frozen_run.results["per_class_accuracy"]


@pytest.mark.slow
def test_loaded_fine_tuned_model_reproduces_the_accuracy(fine_tuned_run):
    """A loaded model rounds the backbone's features to float16, which can change a near tie."""
    assert usb_acr.load(fine_tuned_run).evaluate()["accuracy"] == pytest.approx(
        fine_tuned_run.results["accuracy"], abs=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("stop_step", [1, 4], ids=["before evaluation", "after evaluation"])
@pytest.mark.parametrize(
    ("run_fixture", "overrides"), [("frozen_run", {}), ("fine_tuned_run", FINE_TUNING)], ids=["frozen", "fine-tuned"]
)
def test_resumption_is_bit_exact(run_fixture, overrides, stop_step, propagation_settings, tmp_path, request):
    expected, settings = request.getfixturevalue(run_fixture), propagation_settings | overrides
    with stop_after(stop_step):
        assert load_latest(usb_acr.train(settings, save_dir=tmp_path))["it"] == stop_step
    assert_same_run(resumed := usb_acr.train(settings, save_dir=tmp_path), expected)
    assert resumed.results | {"seconds": 0} == expected.results | {"seconds": 0}


def test_results_are_rebuilt_from_the_last_checkpoint(frozen_run, propagation_settings, tmp_path):
    """As after a kill between the last checkpoint and results.json."""
    run = usb_acr.train(propagation_settings, save_dir=tmp_path, load_path=frozen_run.path / "latest_model.pth")
    assert run.results == frozen_run.results
    torch.testing.assert_close(load_latest(run)["out_of_fold"], load_latest(frozen_run)["out_of_fold"], atol=0, rtol=0)


def test_each_label_is_hidden_from_exactly_one_fold_head(frozen_run):
    checkpoint = load_latest(frozen_run)
    is_hidden = checkpoint["acr"]["labels"] < 0
    assert is_hidden.shape == (6, 118) and not is_hidden[0].any() and (is_hidden.sum(0) == 1).all()
    assert (checkpoint["acr"]["pseudo_labels"][:, :118][is_hidden] == -1).all()
    assert checkpoint["out_of_fold"]["rows"].tolist() == list(range(118))


@pytest.mark.slow
def test_only_fine_tuning_updates_the_backbone_and_it_has_no_folds(frozen_run, fine_tuned_run, weights):
    key, frozen, fine_tuned = "blocks.0.mlp.fc1.weight", load_latest(frozen_run), load_latest(fine_tuned_run)
    pretrained = torch.load(weights)[key]
    assert torch.equal(frozen["model"][f"backbone.backbone.trunk.{key}"], pretrained)
    assert not torch.equal(fine_tuned["model"][f"backbone.backbone.trunk.{key}"], pretrained)
    assert fine_tuned["out_of_fold"] is None and fine_tuned["acr"]["labels"].shape == (1, 118)


def test_em_prior_is_not_flattened_by_classification_errors():
    scores = torch.cat([torch.randn(4500) + 1, torch.randn(500) - 1])
    assert (scores > 0).float().mean() < 0.8
    assert estimate_prior_by_em(torch.stack([scores, -scores], 1)).tolist() == pytest.approx([0.9, 0.1], abs=0.02)
