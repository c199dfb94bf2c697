"""Settings as flags of `usb-acr train`."""

import pytest
import torch

from tests.settings.support import USB_CONFIG
from tests.support import write_config
from usb_acr import cli


@pytest.fixture
def run_invalid_command(tmp_path, monkeypatch, capsys):
    """A function that returns the command's stderr, after checking that it exits with 2 and writes nothing."""
    monkeypatch.chdir(tmp_path)

    def run_command(flags):
        with pytest.raises(SystemExit) as raised:
            cli.main(["train", *flags.split()])
        assert raised.value.code == 2
        assert not list(tmp_path.iterdir())
        return capsys.readouterr().err

    return run_command


def test_flag_overrides_config_file(tmp_path, monkeypatch):
    launched = []
    monkeypatch.setattr("usb_acr.launch.launch_run", lambda settings, _: launched.append(settings.to_dict()))
    config = write_config(tmp_path / "usb.yaml", USB_CONFIG)
    flags = "--uratio=3 --ulb_imb_ratio -100 -bsz 16 --multiprocessing-distributed False --use_aim --clip 2"
    cli.main(["train", "--c", config, *flags.split()])
    (values,) = launched
    assert values.items() >= {"uratio": 3, "ulb_imb_ratio": -100, "batch_size": 16, "clip_grad": 2}.items()
    assert values["use_aim"] and not values["multiprocessing_distributed"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--c acr_digit", "Did you mean acr_digits"),
        ("--num_train_iters 5", "Did you mean --num_train_iter"),
        ("acr_digits", "--c CONFIG"),
        ("--ulb_num_labels 9000", "Lower num_labels or ulb_num_labels"),
        ("--load_path missing/latest_model.pth", "There is no checkpoint at missing"),
        ("--device cpu --cuda_graph", "needs one process on one GPU"),
        ("--dataset imagenet --data_dir missing --horizontal_flip", "Cannot read or download imagenet"),
    ],
)
def test_invalid_flag_exits_with_status_2(flags, message, run_invalid_command):
    assert message in run_invalid_command(flags)


@pytest.mark.parametrize(
    ("gpu_count", "index", "message"),
    [
        (0, 99, "device is cuda, but PyTorch finds no such device here. Set device to auto."),
        (2, 99, "There is no GPU 99. Choose from 0 to 1."),
        (2, 2, "There is no GPU 2. Choose from 0 to 1."),
    ],
)
def test_missing_gpu_exits_with_status_2(gpu_count, index, message, run_invalid_command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr("usb_acr.training.hardware.diagnose_gpu", lambda _: None)
    assert run_invalid_command(f"--device cuda --gpu {index}") == f"usb-acr: error: {message}\n"
