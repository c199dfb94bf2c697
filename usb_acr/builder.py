"""Assembling a run from its settings. Start with `build_run`; USB's algorithms use the same functions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn

from usb_acr.data.data_loader import BatchLoader, DeviceDataLoader
from usb_acr.data.dataset import ArrayDataset, DatasetInfo
from usb_acr.data.feature_loader import FeatureDataLoader
from usb_acr.data.sampler import BatchConfig, Shard
from usb_acr.errors import UserError
from usb_acr.io.storage import ArrayAllocator
from usb_acr.methods.label_propagation.data_loader import FrozenProbeDataLoader, ProbeDataLoader
from usb_acr.methods.label_propagation.probe import Probe
from usb_acr.nets.build import build_backbone
from usb_acr.nets.frozen import FrozenNet
from usb_acr.report.page import ReportWriter
from usb_acr.report.summary import ConsoleLogger
from usb_acr.settings.registry import DATASETS, METHODS, NETS, NetBuilder
from usb_acr.settings.schema import Settings
from usb_acr.training import distributed
from usb_acr.training.callbacks import Callback, TextLogger
from usb_acr.training.ema import EMA, copy_for_ema
from usb_acr.training.hardware import Hardware, can_compile
from usb_acr.training.loop import TrainingLoop
from usb_acr.training.optimizer import ParameterUpdater, build_optimizer
from usb_acr.training.state import Progress, RunState
from usb_acr.training.trackers import AimTracker, TensorBoardTracker, Tracker, WandbTracker

DatasetReader = Callable[[Settings], ArrayDataset]  # replaces the registry's, for images provided in Python

MIN_STEPS_TO_COMPILE = 50_000  # an estimate of the run length that amortizes compilation


class DataSource(Protocol):
    """`ArraySource`, or USB's datasets."""

    @property
    def info(self) -> DatasetInfo: ...

    def build_loader(self, settings: Settings, hardware: Hardware, get_net: Callable[[], Any]) -> BatchLoader:
        """`get_net` is called only when batches are needed, as USB builds its data loaders before its net."""


def build_run(settings: Settings, load_source: Callable[[Settings], DataSource] | None = None) -> TrainingLoop:
    """For a method that needs no class of USB's. It validates the hardware before it loads the data."""
    entry, hardware = METHODS[settings.method.name], apply_gpu_defaults(select_hardware(settings), settings)
    assert entry.build is not None
    source = (load_source or ArraySource)(settings)
    torch.manual_seed(settings.run.seed)
    net = build_net(settings, len(source.info.classes))
    loader = source.build_loader(settings, hardware, lambda: net)
    method = entry.build(net, settings, source.info, hardware.device)
    model = move_to_device(method.model, settings, hardware)
    optimizer, scheduler = build_optimizer(model, net, settings.optim, hardware)
    ema = EMA(model, copy_for_ema(model), settings.optim.ema_m, method.ema_restart)
    updater = ParameterUpdater(optimizer, scheduler, ema, settings.optim.clip_grad, hardware.build_loss_scaler())
    state = RunState(settings, hardware, source.info, method, updater, Progress())
    return build_loop(state, loader)


def select_hardware(settings: Settings) -> Hardware:
    requested, world_size = settings.hardware, distributed.get_world_size()
    hardware = Hardware.from_settings(requested)
    if requested.cuda_graph and (hardware.device.type != "cuda" or world_size > 1):
        raise UserError("cuda_graph needs one process on one GPU. Set it to false.")
    if settings.optim.batch_size % world_size:
        raise UserError(
            f"batch_size is the global batch, and {settings.optim.batch_size} does not divide among "
            f"{world_size} processes. Use a multiple of {world_size}."
        )
    hardware.activate()
    return replace(hardware, uses_cuda_graph=bool(requested.cuda_graph), uses_compile=bool(requested.compile))


def apply_gpu_defaults(hardware: Hardware, settings: Settings) -> Hardware:
    """A captured step runs no Python, so the default is to capture only components that need none.

    The choice stays out of the settings, as users start other runs from those that a run has stored.
    """
    is_capturable = (
        hardware.device.type == "cuda"
        and distributed.get_world_size() == 1
        and settings.views.feed == "device"
        and not (settings.net.freeze_backbone or settings.net.uses_label_propagation)
        and METHODS[settings.method.name].is_capturable(settings.method.algorithm)
        and NETS[settings.net.name].can_be_recorded()
    )
    if settings.hardware.cuda_graph is None:
        hardware = replace(hardware, uses_cuda_graph=is_capturable)
    if settings.hardware.compile is None and is_capturable and settings.optim.steps >= MIN_STEPS_TO_COMPILE:
        hardware = replace(hardware, uses_compile=can_compile(hardware.device))
    return hardware


def build_net(settings: Settings, class_count: int, builder: NetBuilder | None = None, weights: bool = True) -> Any:
    """The backbone, within a probe or a frozen net if the settings need one. `weights` are pretrained ones."""
    builder = builder or NETS[settings.net.name].builder(settings)
    net = build_backbone(builder, settings.net, class_count, weights and settings.net.use_pretrain)
    if settings.net.uses_label_propagation:
        return Probe(net.requires_grad_(not settings.net.freeze_backbone), class_count)
    return FrozenNet(net, class_count) if settings.net.freeze_backbone else net


def move_to_device(model: nn.Module, settings: Settings, hardware: Hardware) -> nn.Module:
    if settings.hardware.sync_batch_norm:
        model = distributed.convert_sync_batch_norm(model, hardware.device)
    return hardware.move_to_device(model)


def build_batch_config(settings: Settings) -> BatchConfig:
    size, run, strong_views = settings.optim.batch_size, settings.run, METHODS[settings.method.name].strong_views
    shard = Shard(distributed.get_rank(), distributed.get_world_size())
    return BatchConfig(size, size * settings.optim.uratio, run.eval_batch_size, run.seed, shard, strong_views)


class ArraySource:
    """A dataset that this package reads, with the data loader that keeps it on the device."""

    def __init__(self, settings: Settings, read: DatasetReader | None = None) -> None:
        read = read or DATASETS[settings.data.dataset].load
        assert read is not None
        self.dataset: ArrayDataset = distributed.run_local_rank_zero_first(partial(read, settings))
        self.info = self.dataset.info

    def build_loader(self, settings: Settings, hardware: Hardware, get_net: Callable[[], Any]) -> BatchLoader:
        # A CPU is fastest on what fits its cache, and compiled augmentation has few kernel launches anyway.
        prefetches_views = hardware.device.type != "cpu" and not hardware.uses_compile
        config, net = replace(build_batch_config(settings), prefetches_views=prefetches_views), settings.net
        if net.uses_label_propagation:
            loader_class = FrozenProbeDataLoader if net.freeze_backbone else ProbeDataLoader
            return loader_class(self.dataset, config, hardware, get_net)
        if not net.freeze_backbone:
            return DeviceDataLoader(self.dataset, config, hardware.device)
        embed = partial(hardware.run_inference, lambda images: get_net().embed(images))
        options = embed, net.stored_views, ArrayAllocator.from_settings(settings), distributed.all_gather
        return FeatureDataLoader(self.dataset, config, hardware.device, *options)


def build_trackers(settings: Settings) -> list[Tracker]:
    """Those that USB's loop needs too, as it writes to TensorBoard itself. Only rank zero has any."""
    trackers = {WandbTracker: settings.run.use_wandb, AimTracker: settings.run.use_aim}
    return [tracker() for tracker, is_enabled in trackers.items() if is_enabled and distributed.get_rank() == 0]


def build_loop(
    state: RunState, loader: BatchLoader, logger: TextLogger | None = None, writer: Any = None, **options: Any
) -> TrainingLoop:
    """`writer` is a caller's for TensorBoard, and `options` go to `TrainingLoop`. Only rank zero has callbacks."""
    settings, callbacks = state.settings, list[Callback]()
    if distributed.get_rank() == 0:
        tensorboard = [TensorBoardTracker(writer)] if settings.run.use_tensorboard or writer else []
        callbacks += [ConsoleLogger(), logger or TextLogger(), *tensorboard, *build_trackers(settings)]
        callbacks += [ReportWriter(), *DATASETS[settings.data.dataset].build_callbacks()]
    return TrainingLoop(state, loader, callbacks, **options)
