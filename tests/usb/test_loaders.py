"""USB's data loaders and a caller's, in both training loops."""

import numpy as np
import pytest
import semilearn
import torch
from semilearn.core import AlgorithmBase
from torch.utils.data import DataLoader, Subset

from tests.support import TINY, build_algorithm, get_run_directory, load_latest
from tests.usb.support import build_usb_args, build_with_usb, parametrize_loops


class CountingLoader:
    def __init__(self, loader):
        self.loader, self.batch_count = loader, 0

    def __iter__(self):
        for batch in self.loader:
            self.batch_count += 1
            yield batch


@pytest.mark.slow
def test_usb_loop_learns_from_usb_data_loaders(tiny):
    views = {"feed": "usb", "crop_ratio": 1, "horizontal_flip": False}
    schedule = {"num_train_iter": 150, "num_eval_iter": 150, "batch_size": 16, "ema_m": 0.9, "p_cutoff": 0.95}
    algorithm = build_with_usb(build_usb_args(tiny, **views, **schedule))
    assert all(isinstance(loader, DataLoader) for loader in algorithm.loader_dict.values())
    AlgorithmBase.train(algorithm)
    assert load_latest(get_run_directory(tiny))["it"] == 150 and algorithm.best_eval_acc > 0.7


@parametrize_loops
@pytest.mark.parametrize("feed", ["device", "usb"])
def test_replaced_loader_is_used(tiny, train, feed):
    algorithm = build_algorithm(tiny, feed=feed, num_eval_iter=12)
    algorithm.loader_dict["train_lb"] = labeled = CountingLoader(algorithm.loader_dict["train_lb"])
    train(algorithm)
    assert labeled.batch_count >= algorithm.it == 12


@pytest.mark.slow
@parametrize_loops
def test_provided_loaders_set_the_class_counts_and_get_a_second_strong_view(tiny, train):
    args, views = build_usb_args(tiny, algorithm="flexmatch", dataset="my_dataset", num_eval_iter=12), []
    algorithm, datasets = build_with_usb(args), build_algorithm(TINY, num_labels=20, ulb_num_labels=40).dataset_dict
    datasets["train_ulb"].alg = "fixmatch"
    algorithm.loader_dict = {
        name: semilearn.get_data_loader(args, dataset, 8, num_workers=0)
        for name, dataset in datasets.items()
        if dataset
    }
    algorithm.model.register_forward_pre_hook(lambda _, inputs: views.append(inputs[0].chunk(4)))
    train(algorithm)
    assert load_latest(get_run_directory(tiny))["labeled_counts"] == np.bincount(datasets["train_lb"].targets).tolist()
    assert len(views) == 12 and not torch.equal(*views[0][2:]) and datasets["train_ulb"].alg == "fixmatch"


@pytest.mark.slow
def test_exhausted_loader_restarts_without_restarting_the_other(tiny):
    algorithm = build_algorithm(tiny, feed="usb", num_train_iter=25, num_eval_iter=25)
    unlabeled = Subset(algorithm.dataset_dict["train_ulb"], range(200, 400))
    algorithm.loader_dict["train_lb"] = [next(iter(algorithm.loader_dict["train_lb"]))]
    algorithm.loader_dict["train_ulb"] = DataLoader(unlabeled, 8)
    algorithm.train()
    sampled = load_latest(get_run_directory(tiny))["pseudo_labels"].nonzero().flatten()
    assert sampled.tolist() == list(unlabeled.indices)
    assert sum(algorithm.source.info.unlabeled_counts) == 200


def test_usb_loop_accepts_a_subset_of_the_unlabeled_set(tiny):
    algorithm = build_algorithm(tiny)
    algorithm.loader_dict["train_ulb"] = DataLoader(Subset(algorithm.dataset_dict["train_ulb"], range(99)), 8)
    AlgorithmBase.train(algorithm)
    assert load_latest(get_run_directory(tiny))["it"] == 12
