"""Assembling a run: the defaults of cuda_graph and compile, and the choice of data loader."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from PIL import Image

import usb_acr
from tests.support import TINY, build_loop, make_random_images, register_net
from usb_acr import builder
from usb_acr.nets.convnets import SmallConvNet
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.hardware import Hardware

GPU = Hardware(torch.device("cuda"), "bf16")


def resolve_gpu_flags(config="acr_cifar10", **overrides):
    """Whether a run on a GPU would use a CUDA graph, and whether torch.compile."""
    settings = resolve_settings(config, overrides)
    with patch.object(Hardware, "from_settings", lambda _: GPU), patch.object(Hardware, "activate"):
        hardware = builder.apply_gpu_defaults(builder.select_hardware(settings), settings)
    return hardware.uses_cuda_graph, hardware.uses_compile


@pytest.fixture
def with_compiler(monkeypatch):
    monkeypatch.setattr(builder, "can_compile", lambda _: True)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (True, True)),
        ({"imb_algorithm": "simpro"}, (True, True)),
        ({"num_train_iter": 1000}, (True, False)),
        ({"num_train_iter": 1000, "compile": True}, (True, True)),
        ({"compile": False}, (True, False)),
        ({"cuda_graph": False}, (False, True)),
        ({"imb_algorithm": "simclr"}, (False, False)),
        ({"algorithm": "flexmatch"}, (False, False)),
        ({"feed": "usb"}, (False, False)),
        ({"net": "timm/resnet18"}, (False, False)),
        ({"net": "timm/resnet18", "cuda_graph": True}, (True, False)),
        ({"use_pretrain": True, "pretrain_path": "weights.pth", "freeze_backbone": True}, (False, False)),
    ],
    ids=str,
)
def test_gpu_defaults_depend_on_the_components_unless_overridden(with_compiler, overrides, expected):
    assert resolve_gpu_flags(**overrides) == expected


def test_plugin_net_defaults_to_eager(with_compiler, monkeypatch):
    assert resolve_gpu_flags(net=register_net(monkeypatch, SmallConvNet)) == (False, False)


def test_replaced_usb_net_defaults_to_eager(with_compiler, monkeypatch):
    monkeypatch.setattr("semilearn.nets.wrn_28_2", SmallConvNet)
    assert resolve_gpu_flags() == (False, False)


def test_distributed_run_defaults_to_eager(with_compiler, monkeypatch):
    monkeypatch.setattr(builder.distributed, "get_world_size", lambda: 2)
    assert resolve_gpu_flags() == (False, False)


def test_cpu_run_defaults_to_eager():
    hardware = build_loop(TINY, num_train_iter=250_000).state.hardware
    assert (hardware.uses_cuda_graph, hardware.uses_compile) == (False, False)


def test_gpu_defaults_are_not_stored_in_config_yaml(with_compiler, tiny, monkeypatch, capsys):
    with monkeypatch.context() as context:
        context.setattr(builder, "apply_gpu_defaults", lambda hardware, _: replace(hardware, uses_compile=True))
        context.setattr(torch, "compile", lambda function: function)
        config = usb_acr.train(tiny, num_train_iter=2).path / "config.yaml"
    assert ", compiled" in capsys.readouterr().out
    assert resolve_gpu_flags(config) == (True, False)
    assert resolve_gpu_flags(config, feed="usb") == (False, False)


def test_missing_compiler_prints_a_notice_and_keeps_the_cuda_graph(monkeypatch, capsys):
    def fail_compilation(_):
        raise RuntimeError("Failed to find C compiler.\nMany more lines")

    monkeypatch.setattr(torch, "compile", fail_compilation)
    assert resolve_gpu_flags() == (True, False)
    assert "(Failed to find C compiler.)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("device", "uses_compile", "expected"), [("cpu", False, False), ("meta", False, True), ("meta", True, False)]
)
def test_views_are_prefetched_only_for_an_eager_step_on_an_accelerator(device, uses_compile, expected):
    settings, hardware = resolve_settings(TINY), Hardware(torch.device(device), "fp32", uses_compile=uses_compile)
    assert builder.ArraySource(settings).build_loader(settings, hardware, None).config.prefetches_views is expected


@pytest.mark.slow
def test_imagenet_directories_train_through_the_usb_reader(tiny, tmp_path):
    for part, name, count in ("train", "a", 12), ("train", "b", 4), ("val", "a", 2), ("val", "b", 2):
        (directory := tmp_path / "imagenet" / part / name).mkdir(parents=True)
        for i, image in enumerate(make_random_images(count)):
            Image.fromarray(image).save(directory / f"{i}.png")
    overrides = {"dataset": "imagenet", "data_dir": tmp_path, "num_classes": 2, "num_labels": 8}
    run = usb_acr.train(tiny, **overrides, num_train_iter=4, num_workers=1)
    results, model = run.results, usb_acr.load(run)
    assert results["labeled_counts"] == results["unlabeled_counts"] == [6, 2]
    assert results["classes"] == ["a", "b"] and model.evaluate()["accuracy"] == results["accuracy"]
    assert model.spec.centre_crop == 8 / 9
    model.settings = model.settings.replace(imb_algorithm="missing_plugin")
    assert model.evaluate()["accuracy"] == results["accuracy"]


def test_hardware_is_validated_before_the_data_is_read(tiny, tmp_path):
    (tmp_path / "cifar10" / "train").mkdir(parents=True)  # which lacks test/
    with pytest.raises(usb_acr.UserError, match="cuda_graph needs one process on one GPU"):
        usb_acr.train(tiny, dataset="cifar10", data_dir=tmp_path, cuda_graph=True)
