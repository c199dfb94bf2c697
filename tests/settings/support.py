"""What the tests of the settings share."""

from types import SimpleNamespace

from usb_acr.settings.resolve import resolve_settings

# The keys of USB's classic_cv_imb configs, with their irregularities.
USB_CONFIG = {
    "algorithm": "fixmatch",
    "imb_algorithm": "acr",
    "save_dir": "./out",
    "save_name": "a",
    "resume": True,
    "load_path": "./out/a/latest_model.pth",
    "overwrite": True,
    "epoch": 256,
    "num_train_iter": 262144,
    "num_eval_iter": 1024,
    "ema_m": 0.999,
    "uratio": 2,
    "clip": 0.0,
    "amp": False,
    "hard_label": True,
    "T": 0.5,
    "use_cat": True,
    "net_from_name": False,
    "train_sampler": "RandomSampler",
    "multiprocessing_distributed": True,
    "dist_backend": "nccl",
    "gpu": "None",
    "include_lb_to_ulb": False,
    "ulb_num_labels": "None",
}


def resolve_values(config, overrides=None):
    """The resolved settings, with an attribute for each config key."""
    return SimpleNamespace(**resolve_settings(config, overrides or {}).to_dict())


def resolve_text(directory, content):
    """The same for a config file with this `content`, as text or bytes."""
    path = directory / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_values(path)
