"""What is timed: this package's training loop and stock USB's algorithms, on random images instead of CIFAR's."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
import torchvision

from usb_acr.builder import build_run
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training import allocator
from usb_acr.training.callbacks import Callback
from usb_acr.training.loop import TrainingLoop
from usb_acr.usb.startup import import_semilearn

ON_GPU = torch.cuda.is_available()
LONG_RUN = {"num_train_iter": 20_000, "num_eval_iter": 20_000, "num_log_iter": 256}


def mock_cifar(classes: int = 10, images: int = 50_000) -> dict[str, Any]:
    """Puts random images behind torchvision's CIFAR, from which both sides read. Returns its settings."""

    class RandomCIFAR:
        base_folder = filename = "absent"

        def __init__(self, root: str, train: bool, download: bool) -> None:
            count = images if train else 10_000
            self.data = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)
            self.targets = np.arange(count) % classes
            self.classes = [str(label) for label in range(classes)]

    setattr(torchvision.datasets, f"CIFAR{classes}", RandomCIFAR)
    split = {"num_labels": 50, "lb_imb_ratio": 10, "ulb_num_labels": None, "ulb_imb_ratio": 1}
    return {"dataset": f"cifar{classes}", "num_classes": classes, "save_dir": mkdtemp(), **split}


def build_acr(per_step: int = 256, classes: int = 10, images: int = 50_000, **settings: Any) -> Any:
    overrides = {**mock_cifar(classes, images), **LONG_RUN, "batch_size": per_step // 4, **settings}
    allocator.keep_freed_memory()  # as the command does
    resolved = resolve_settings("acr_cifar10", overrides)
    if resolved.views.feed == "device":
        return build_run(resolved)
    import_semilearn()
    from usb_acr.usb.datasets import load_datasets

    return build_run(resolved, load_datasets)


def build_stock(method: str = "fixmatch", per_step: int = 256, classes: int = 10, **settings: Any) -> Any:
    """USB's class, loaders and hooks, at its configs' `uratio` of 2, with no more images a step than ACR."""
    import_semilearn()
    import semilearn
    from semilearn.imb_algorithms import get_imb_algorithm

    if not ON_GPU:
        _stub_cuda()
    config = {**mock_cifar(classes), **LONG_RUN, "batch_size": per_step // 5, "uratio": 2, "epoch": 20}
    config |= {"algorithm": "fixmatch", "imb_algorithm": None if method == "fixmatch" else method}
    config |= {"amp": False, "gpu": 0, "distributed": False, "eval_batch_size": 256, **settings}
    args = semilearn.get_config(config)
    semilearn.datasets.utils.base_dir = config["save_dir"]
    torch.backends.cudnn.deterministic = torch.backends.cudnn.benchmark = True  # as train.py sets them
    factory = get_imb_algorithm if args.imb_algorithm else semilearn.get_algorithm
    algorithm = factory(args, semilearn.get_net_builder(args.net, False), None, None)
    # ABC needs a wrapper's `.module`. On one device this one only forwards calls, which is the fastest option.
    algorithm.model, algorithm.ema_model = (
        torch.nn.DataParallel(model.to("cuda" if ON_GPU else "cpu"), [0])
        for model in (algorithm.model, algorithm.ema_model)
    )
    return algorithm


def _stub_cuda() -> None:
    """USB calls CUDA unconditionally."""

    class Event:
        def __init__(self, **_: Any) -> None: ...

        def record(self) -> None: ...

        def elapsed_time(self, _: Any) -> float:
            return 0.0

    torch.Tensor.cuda = lambda tensor, *_: tensor
    torch.cuda.synchronize = lambda: None
    torch.cuda.Event = Event


def read_clock() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def time_calls(function: Callable[[], object], warmup: int, trials: int, calls: int) -> dict[str, Any]:
    """Seconds a call in each trial, and the seconds of all the warm-up."""
    timestamps = [read_clock()]
    for count in [warmup] + [calls] * trials:
        for _ in range(count):
            function()
        timestamps.append(read_clock())
    return _summarize(timestamps, calls)


def time_training(subject: Any, warmup: int, trials: int, calls: int) -> dict[str, Any]:
    """The same for the steps of a `TrainingLoop` or of USB's loop, with all its callbacks or hooks."""

    class TimingComplete(Exception): ...

    def count_step(*_: Any) -> None:
        if (done := next(steps) - warmup) >= 0 and done % calls == 0:
            timestamps.append(read_clock())
        if done == trials * calls:
            raise TimingComplete

    if isinstance(subject, TrainingLoop):
        subject.callbacks.append(observer := Callback())
        observer.after_step, train = count_step, subject.fit
    else:
        from semilearn.core.hooks import Hook

        subject.register_hook(observer := Hook(), None, "LOWEST")
        observer.after_train_step, train = count_step, subject.train
    steps, timestamps = itertools.count(1), [read_clock()]
    with suppress(TimingComplete):
        train()
    return _summarize(timestamps, calls)


def _summarize(timestamps: list[float], calls: int) -> dict[str, Any]:
    warmup, *trials = (later - earlier for earlier, later in pairwise(timestamps))
    return {"seconds": [trial / calls for trial in trials], "warmup": warmup}
