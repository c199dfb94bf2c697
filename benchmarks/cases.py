"""The rows of the benchmark, in groups. A ratio is to the fastest baseline of its group."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch

ON_GPU = torch.cuda.is_available()
CORES = min(joblib.cpu_count(), 32)
# Warm-up calls, trials, and calls in a trial.
STEP_TIMING, FAST_TIMING, SINGLE_TIMING = (
    ([10, 5, 40], [10, 5, 100], [1, 3, 1]) if ON_GPU else ([4, 5, 1], [20, 5, 20], [1, 3, 1])
)
STOCK_TIMING = STEP_TIMING if ON_GPU else SINGLE_TIMING
# USB starts three times `num_workers` loaders. On a GPU the fastest of these counts is the baseline.
WORKERS = sorted({max(1, CORES // share) for share in (3, 2)}) if ON_GPU else [1]
PLAIN, AMP = "plain fp32 step", "USB FixMatch with amp"
GPU_TESTS = ["pytest", "-q", "--tb=short", "-n0", "tests/integration/test_gpu.py"]
LONG = {"num_train_iter": 250_000}  # the paper's length, at which a GPU compiles by default


class Case(NamedTuple):
    """A function of `measurements` with its options; or a whole command, whose options are its arguments."""

    label: str
    measurement: str
    options: Any
    is_baseline: bool = False
    reference: str = ""  # another row to give a ratio to


def build_case(label: str, measurement: str, timing: list[int], is_baseline: bool = False, **options: Any) -> Case:
    return Case(label, measurement, {"timing": timing, **options}, is_baseline)


def list_step_cases() -> list[Case]:
    """Most important first. For equal precision, ACR is compared with USB's amp on a GPU, and runs in fp32 on a CPU."""
    acr = build_case("ACR", "measure_acr", FAST_TIMING if ON_GPU else STEP_TIMING, **LONG)
    stock = [
        build_case(f"USB FixMatch, num_workers {n}", "measure_stock", STOCK_TIMING, True, num_workers=n)
        for n in WORKERS
    ]
    stock += [build_case("USB ABC", "measure_stock", STOCK_TIMING, True, method="abc", num_workers=WORKERS[-1])]
    if ON_GPU:
        more = [
            build_case(AMP, "measure_stock", STOCK_TIMING, amp=True, num_workers=WORKERS[-1]),
            build_case("ACR, not compiled", "measure_acr", FAST_TIMING, compile=False),
            build_case(
                "ACR, neither compiled nor captured", "measure_acr", STEP_TIMING, compile=False, cuda_graph=False
            ),
        ]
    else:
        more = [build_case("ACR in fp32", "measure_acr", STEP_TIMING, precision="fp32")]
    return [
        acr._replace(reference=AMP if ON_GPU else PLAIN),
        *stock,
        *more,
        build_case(PLAIN, "measure_plain_step", STEP_TIMING),
        build_case("ACR without the backbone", "measure_without_backbone", FAST_TIMING, **LONG)._replace(
            reference=acr.label
        ),
        build_case("ACR, USB's data loader", "measure_acr", STEP_TIMING, feed="usb", num_workers=WORKERS[-1]),
    ]


def list_net_cases(**options: Any) -> list[Case]:
    options["per_step"] = 256 if ON_GPU else 20
    return [
        build_case("USB FixMatch", "measure_stock", STOCK_TIMING, True, num_workers=WORKERS[-1], **options),
        build_case("ACR", "measure_acr", STEP_TIMING, **options),
    ]


def list_task_cases(name: str, **options: Any) -> list[Case]:
    sides = {"stock": "USB", "acr": "ACR"}
    return [
        build_case(label, "measure_task", SINGLE_TIMING, side == "stock", side=side, name=name, **options)
        for side, label in sides.items()
    ]


def list_startup_cases(usb: Path | None) -> list[Case]:
    run = ["--c", "acr_digits", "--num_train_iter", "1"]
    commands = {
        "import semilearn": ["-c", "import semilearn"],
        "usb-acr --help": ["-m", "usb_acr", "--help"],
        "usb-acr train, one step": ["-m", "usb_acr", "train", *run],
        "usb_acr.train, one step": ["-c", "import usb_acr; usb_acr.train(num_train_iter=1)"],
        **({"train.py, one step": [str(usb.resolve() / "train.py"), *run]} if usb else {}),
    }
    return [
        Case(label, "command", [sys.executable, *arguments], "semilearn" in label)
        for label, arguments in commands.items()
    ]


def list_groups(usb: Path | None) -> dict[str, list[Case]]:
    """Most important first, as a time limit cuts the list short."""
    eval_count = 10_000 if ON_GPU else 1000
    return {
        "paper step": list_step_cases(),
        "operations of an eager step": [
            build_case("each step's views alone", "count_operations", [], prefetches_views=False),
            build_case("prefetched views, as on a GPU", "count_operations", [], prefetches_views=True),
        ],
        "views on one core": [
            build_case("Pillow, USB's policy", "measure_augmentation", [2, 5, 5], True, feed="usb", augment="usb"),
            build_case("batched, USB's policy", "measure_augmentation", [5, 5, 20], feed="device", augment="usb"),
            build_case(
                "batched, the paper's policy", "measure_augmentation", [5, 5, 20], feed="device", augment="paper"
            ),
        ],
        f"evaluation of {eval_count} images": list_task_cases("evaluation", images=eval_count),
        "checkpoint": list_task_cases("checkpoint"),
        "WRN-28-8, 100 classes": list_net_cases(net="wrn_28_8", classes=100),
        "ResNet-50, 64 px": list_net_cases(net="resnet50", img_size=64),
        "ViT-Tiny": list_net_cases(net="vit_tiny_patch2_32"),
        "unlabeled set size": [
            build_case(f"{n:,} images", "measure_memory", [20, 5, 50], n < 10**6, images=n) for n in (10**4, 10**6)
        ],
        "start-up": list_startup_cases(usb),
    }
