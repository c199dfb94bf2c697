"""The estimator benchmark trains the same runs as `usb-acr train`."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest

import usb_acr
from benchmarks import estimators
from benchmarks.estimators import ORACLE_LABELS, ORACLE_PRIOR, EstimatorStudy
from tests.support import TINY_CIFAR
from usb_acr.nets.frozen import FrozenNet
from usb_acr.settings.resolve import resolve_settings


@pytest.fixture
def settings(tiny, cifar_data_dir):
    return {**tiny, **TINY_CIFAR, "data_dir": cifar_data_dir, "ulb_imb_ratio": 10, "num_train_iter": 6}


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["presence", "em"])
def test_trial_matches_usb_acr_train(settings, estimator):
    results = usb_acr.train(settings, acr_estimator=estimator, ulb_profile="middle", seed=3).results
    true_prior = np.divide(results["unlabeled_counts"], sum(results["unlabeled_counts"]))
    error = np.abs(results["acr_estimate"] - true_prior).sum() / 2
    result = EstimatorStudy(resolve_settings(settings)).run_trial(estimator, "middle", 3)
    assert result == pytest.approx((results["accuracy"], error), abs=1e-7)


@pytest.mark.slow
def test_features_are_cached_for_each_image_size(settings, weights, tmp_path):
    shutil.copytree(settings["data_dir"], tmp_path / "data")
    net = {"net": "timm/test_vit", "pretrain_path": weights, "freeze_backbone": True, "stored_views": 1}
    frozen = resolve_settings(settings, net | {"data_dir": tmp_path / "data"})
    expected = EstimatorStudy(frozen).run_trial("em", "uniform", 0)
    with patch.object(FrozenNet, "embed", side_effect=RuntimeError("cache miss")):
        assert EstimatorStudy(frozen).run_trial("em", "uniform", 0) == expected
        with pytest.raises(RuntimeError, match="cache miss"):
            EstimatorStudy(frozen.replace(img_size=16))


def test_random_distributions_differ_and_permute_the_labeled_counts(settings):
    study = EstimatorStudy(resolve_settings(settings))
    first, second, consistent = (study.sample_split(name, 0) for name in ("random1", "random2", "consistent"))

    def count_classes(indices):
        return np.bincount(study.train.labels[indices], minlength=10).tolist()

    labeled_counts = count_classes(first.labeled)
    assert labeled_counts != sorted(labeled_counts, reverse=True) == count_classes(consistent.labeled)
    assert count_classes(first.unlabeled) != count_classes(second.unlabeled)
    assert max(count_classes(first.unlabeled)) == settings["ulb_num_labels"]
    assert len(set(np.concatenate(first))) == sum(map(len, first))


@pytest.mark.slow
def test_oracles_receive_the_true_prior_or_all_labels(settings):
    study = EstimatorStudy(resolve_settings(settings))
    assert study.run_trial(ORACLE_PRIOR, "reversed", 0).prior_error < 1e-6
    with patch.object(estimators, "build_run", wraps=estimators.build_run) as build_run:
        study.run_trial(ORACLE_LABELS, "reversed", 0)
    split = study.sample_split("reversed", 0)
    assert len(build_run.call_args.args[1](None).info.labels) == len(split.labeled) + len(split.unlabeled)


def test_other_base_algorithm_is_rejected(settings):
    with pytest.raises(usb_acr.UserError, match="algorithm fixmatch"):
        EstimatorStudy(resolve_settings(settings, {"algorithm": "flexmatch"}))


def test_table_has_means_over_seeds_and_only_graph_changes_the_schedule(capsys):
    schedules = {}

    class StubStudy:
        def __init__(self, settings):
            self.optim = settings.optim

        def run_trial(self, estimator, distribution, seed):
            schedules[estimator] = self.optim.steps, self.optim.batch_size, self.optim.lr
            return {"uniform": (0.5 + seed / 10, 0.1), "random1": (0.8, 0.3)}[distribution]

    flags = "--estimators em graph --oracle --distributions uniform random1 --seeds 0 2 --batch_size 32"
    with patch.object(estimators, "EstimatorStudy", StubStudy):
        estimators.main(flags.split())
    _, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines())
    assert [row[0] for row in rows] == ["em", "graph", ORACLE_PRIOR, ORACLE_LABELS]
    assert rows[0][1:] == ["60.0", "80.0", "70.0", "0.200", "0.300"]
    assert rows[-1][1:] == ["60.0", "80.0", "70.0", "", ""]
    assert (schedules["em"], schedules["graph"]) == ((4000, 32, 0.03), (300, 32, 0.1))
