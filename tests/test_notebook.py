"""`get_config`, `get_algorithm` and `Trainer`, as USB's notebooks call them."""

import numpy as np
import pytest
from semilearn import BasicDataset, get_data_loader
from torch.utils.data import DataLoader, SubsetRandomSampler
from torchvision import transforms

from tests.support import TINY, load_latest, make_random_images, write_config
from usb_acr import Trainer, UserError, get_algorithm, get_config

# An unknown dataset name stands for the data loaders that `fit` receives.
LOADER_SETTINGS = {key: TINY[key] for key in ("net", "batch_size", "num_train_iter", "device", "num_workers")}
LOADER_SETTINGS |= {"dataset": "my_dataset", "num_classes": 3}


def build_loaders(config, size=8):
    images, labels, transform = make_random_images(30, size), np.arange(30) % 3, transforms.ToTensor()
    labeled = BasicDataset("fixmatch", images, labels, 3, transform)
    unlabeled = BasicDataset("fixmatch", images[::-1], None, 3, transform, is_ulb=True, strong_transform=transform)
    return [get_data_loader(config, each, config.batch_size, num_workers=0) for each in (labeled, unlabeled, labeled)]


def test_derived_settings_follow_a_change_to_the_config():
    config = get_config({"dataset": "digits", "num_labels": 100, "net": "small_convnet", "acr_tau_period": 7})
    assert (config.acr_warmup_steps, config.num_classes) == (3000, 10)
    config.num_train_iter = 2000
    estimator_config = get_algorithm(config).acr.criterion.adaptive.config
    assert (config.acr_warmup_steps, estimator_config.warmup_steps, estimator_config.tau_period) == (200, 200, 7)
    config.acr_warmup_steps = 3000
    with pytest.raises(UserError, match="would never start"):
        get_algorithm(config)


def test_keys_of_usb_beginner_notebook_are_accepted():
    keys = {"ulb_samples_per_class": None, "hard_label": True, "distributed": False, "gpu": 0, "world_size": 1}
    assert get_config({"algorithm": "fixmatch", "imb_algorithm": "acr", "epoch": 1, **keys}).epoch == 1


@pytest.mark.parametrize("base", ["fixmatch", "flexmatch"])
def test_config_file_with_an_unknown_dataset_name_trains_and_reloads(base, tmp_path):
    settings = {**LOADER_SETTINGS, "save_dir": str(tmp_path), "algorithm": base, "imb_algorithm": "acr"}
    config = get_config(write_config(tmp_path / "run.yaml", settings))
    trained, reloaded = (Trainer(config, get_algorithm(config)) for _ in range(2))
    trained.fit(*build_loaders(config))
    assert load_latest(tmp_path / "run")["labeled_counts"] == [10] * 3
    reloaded.algorithm.load_model(tmp_path / "run/latest_model.pth")
    assert np.array_equal(*(each.predict(build_loaders(config)[2])[1] for each in (trained, reloaded)))


@pytest.mark.parametrize(("method", "head"), [("acr", "balanced"), ("abc", "aux_classifier")])
def test_predict_returns_one_row_per_image_from_the_evaluated_head(method, head, tiny):
    config = get_config({**tiny, "imb_algorithm": method})
    trainer, loader = Trainer(config, get_algorithm(config)), build_loaders(config)[2]
    getattr(trainer.algorithm.ema_model, head).bias.data[2] = 1000
    predicted, probabilities, labels = trainer.predict(loader, return_gt=True)
    assert predicted.tolist() == [2] * 30 and probabilities.shape == (30, 10)
    assert labels.tolist() == loader.dataset.targets.tolist() and trainer.evaluate(loader)["acc"] == 1 / 3
    drop_last_loader = get_data_loader(config, loader.dataset, 8, num_workers=0, data_sampler=None)
    assert len(trainer.predict(drop_last_loader)[0]) == 30


def test_wrong_image_size_is_rejected(tmp_path):
    config = get_config({**LOADER_SETTINGS, "net": "vit_tiny_patch2_32", "save_dir": tmp_path})
    trainer, loaders = Trainer(config, get_algorithm(config)), build_loaders(config, size=64)
    for call in lambda: trainer.fit(*loaders), lambda: trainer.predict(loaders[2]):
        with pytest.raises(UserError, match="cannot take the loaders' images, of 64 px"):
            call()
    assert not list(tmp_path.iterdir())


def test_fit_rejects_a_subset_sampler(tmp_path):
    config = get_config({**LOADER_SETTINGS, "save_dir": tmp_path})
    labeled, *others = build_loaders(config)
    subset_loader = DataLoader(labeled.dataset, 8, sampler=SubsetRandomSampler(range(9)))
    with pytest.raises(UserError, match="SubsetRandomSampler"):
        Trainer(config, get_algorithm(config)).fit(subset_loader, *others)
