"""Long-tailed splits, against the paper's counts and USB's indices."""

from argparse import Namespace

import numpy as np
import pytest
from semilearn.datasets import utils as usb_utils

from tests.data.support import load_dataset
from tests.support import TINY, build_algorithm
from usb_acr import UserError
from usb_acr.data.splits import compute_labeled_counts, compute_unlabeled_counts, sample_split
from usb_acr.settings.resolve import resolve_settings
from usb_acr.settings.sections import SplitSettings


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("consistent", [4000, 2397, 1437, 861, 516, 309, 185, 111, 66, 40]),
        ("uniform", [4000] * 10),
        ("reversed", [40, 66, 111, 185, 309, 516, 861, 1437, 2397, 4000]),
        ("middle", [66, 185, 516, 1437, 4000, 2397, 861, 309, 111, 40]),
        ("head_tail", [2397, 861, 309, 111, 40, 66, 185, 516, 1437, 4000]),
    ],
)
def test_cifar10_config_gives_the_paper_counts(profile, expected):
    split = resolve_settings("acr_cifar10", {"ulb_profile": profile}).split
    assert compute_labeled_counts(split, 10) == [500, 299, 179, 107, 64, 38, 23, 13, 8, 5]
    assert compute_unlabeled_counts(split, 10) == expected


@pytest.mark.parametrize(
    ("config", "overrides", "labeled", "unlabeled"),
    [
        ("acr_cifar100", {}, (50, 5), (400, 40)),
        ("acr_cifar100", {"num_labels": 150, "ulb_num_labels": 300, "ulb_profile": "reversed"}, (150, 15), (30, 300)),
        ("acr_cifar100", {"lb_imb_ratio": 20, "ulb_imb_ratio": 20}, (50, 2), (400, 20)),
        ("acr_cifar100", {"ulb_profile": "uniform", "net": "wrn_28_8"}, (50, 5), (400, 400)),
        ("acr_cifar10", {"lb_imb_ratio": 150, "ulb_imb_ratio": 150}, (500, 3), (4000, 26)),
        ("acr_stl10", {"num_labels": 450, "lb_imb_ratio": 20}, (450, 22), None),
    ],
)
def test_overrides_give_the_paper_counts_of_the_first_and_last_class(config, overrides, labeled, unlabeled):
    settings = resolve_settings(config, overrides)
    arguments = settings.split, settings.data.num_classes
    counts = compute_labeled_counts(*arguments), compute_unlabeled_counts(*arguments)
    assert [each and (each[0], each[-1]) for each in counts] == [labeled, unlabeled]


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.parametrize(
    ("class_count", "values"),
    [(10, (500, 100, 4000, -100)), (10, (1500, 150, 3000, 150)), (10, (40, 1, None, 1)), (100, (50, 10, 3000, 1))],
)
def test_split_has_the_same_indices_as_usb(class_count, values, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(usb_utils, "base_dir", str(tmp_path))
    settings = SplitSettings(**dict(zip(SplitSettings.model_fields, values, strict=False)))
    labels = np.random.default_rng(1).permutation(50_000) % class_count
    np.random.seed(seed)
    args = Namespace(dataset="cifar10", seed=seed, **vars(settings))
    sizes = settings.num_labels, settings.ulb_num_labels, settings.lb_imb_ratio, settings.ulb_imb_ratio
    labeled, unlabeled = usb_utils.sample_labeled_unlabeled_data(args, None, labels, class_count, *sizes)
    split = sample_split(settings, labels, [str(i) for i in range(class_count)], np.random.RandomState(seed).shuffle)
    assert np.array_equal(split.labeled, labeled) and np.array_equal(split.unlabeled, unlabeled)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ulb_num_labels": 9000}, "900 unlabeled images of class 0, which has 128"),
        ({"lb_imb_ratio": 100}, "Class 7 would have no labeled image"),
        ({"lb_imb_ratio": 1, "num_labels": 35}, "multiple of 10"),
        ({"ulb_num_labels": None}, "Set ulb_num_labels"),
    ],
)
def test_impossible_split_is_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        load_dataset(TINY, **overrides)


@pytest.mark.parametrize("seed", range(6))
def test_sets_overlap_only_as_include_lb_to_ulb_requests(seed):
    rng, includes_labeled = np.random.default_rng(seed), bool(seed % 2)
    overrides = {
        "seed": seed,
        "include_lb_to_ulb": includes_labeled,
        "num_labels": int(rng.integers(10, 40)),
        "ulb_num_labels": int(rng.integers(10, 60)),
        "ulb_profile": str(rng.choice(["consistent", "uniform", "reversed", "middle", "head_tail"])),
        "eval_split": "validation" if seed % 3 == 0 else "test",
    }
    datasets = build_algorithm(TINY, **overrides).dataset_dict
    labeled, unlabeled, evaluation = (
        {image.tobytes() for image in datasets[name].data} for name in ("train_lb", "train_ulb", "eval")
    )
    assert labeled <= unlabeled if includes_labeled else not labeled & unlabeled
    assert not evaluation & (labeled | unlabeled)
    assert len(unlabeled) == len(datasets["train_ulb"])
