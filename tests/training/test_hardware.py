"""Selecting the device and the precision, and compiling."""

import pytest
import torch

from usb_acr import UserError
from usb_acr.training import hardware
from usb_acr.training.hardware import Hardware, get_fastest_precision


@pytest.fixture
def mock_gpu(monkeypatch):
    """A function that makes torch report one GPU."""

    def patch_torch(is_available, capability=(8, 6), cuda_version="12.8"):
        results = {"is_available": is_available, "device_count": 1, "get_device_capability": capability}
        results |= {"get_arch_list": ["sm_75", "sm_80", "compute_90"], "get_device_name": "Card"}
        for name, result in results.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)
        monkeypatch.setattr(torch.version, "cuda", cuda_version)
        monkeypatch.setattr(hardware, "_has_nvidia_gpu", lambda: True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        hardware.diagnose_gpu.cache_clear()
        hardware._print_notice_once.cache_clear()

    yield patch_torch
    hardware.diagnose_gpu.cache_clear()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"is_available": True, "capability": (6, 1)}, "not built for the Card"),
        ({"is_available": False}, "driver is too old"),
        ({"is_available": False, "cuda_version": None}, "for CPUs only"),
    ],
)
def test_unusable_gpu_is_diagnosed(mock_gpu, options, message, capsys):
    mock_gpu(**options)
    assert Hardware.from_names("auto").device.type == "cpu" and message in capsys.readouterr().err
    with pytest.raises(UserError, match=message):
        Hardware.from_names("cuda")


@pytest.mark.parametrize("capability", [(8, 6), (12, 0)], ids=str)
def test_forward_compatible_gpu_is_selected(mock_gpu, capability):
    mock_gpu(is_available=True, capability=capability)
    assert Hardware.from_names("auto").device.type == "cuda"


@pytest.mark.parametrize(("capability", "expected"), [((6, 1), "fp32"), ((7, 5), "fp16"), ((9, 0), "bf16")])
def test_fastest_precision_follows_the_compute_capability(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert get_fastest_precision(torch.device("cuda")) == expected


def test_each_run_in_a_process_is_compiled_with_static_shapes(monkeypatch):
    shapes, compile_function = [], torch.compile

    def record_shapes(graph, inputs):
        shapes.append([tensor.shape for tensor in inputs])
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: compile_function(function, backend=record_shapes))
    for size in range(2, 12):
        Hardware(torch.device("cpu"), "fp32", uses_compile=True).compile_if_enabled(lambda x: x + 1)(torch.ones(size))
    assert shapes == [[(size,)] for size in range(2, 12)]
