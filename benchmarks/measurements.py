"""One measurement a process, so that no side gains from what another has tuned, cached or compiled."""

import json
import resource
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_sample_image
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import subjects
from benchmarks.subjects import ON_GPU, time_calls, time_training
from usb_acr.training import allocator
from usb_acr.training.checkpoint import save_checkpoint

Measurement = dict[str, Any]


def measure_acr(timing: list[int], **options: Any) -> Measurement:
    return time_training(subjects.build_acr(**options), *timing)


def measure_stock(timing: list[int], **options: Any) -> Measurement:
    return time_training(subjects.build_stock(**options), *timing)


def measure_plain_step(timing: list[int]) -> Measurement:
    """USB's WRN-28-2 on 256 ready images: forward, backward and SGD in fp32, with PyTorch's defaults."""
    subjects.import_semilearn()
    from semilearn.nets import wrn_28_2

    device = "cuda" if ON_GPU else "cpu"
    model = wrn_28_2(num_classes=10).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, 0.9, weight_decay=5e-4, nesterov=True)
    images, labels = torch.randn(256, 3, 32, 32, device=device), torch.randint(10, (256,), device=device)

    def run_step() -> None:
        torch.nn.functional.cross_entropy(model(images)["logits"], labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return time_calls(run_step, *timing)


def measure_without_backbone(timing: list[int], **options: Any) -> Measurement:
    """The training loop with a stub for the net's forward and backward pass. SGD and the EMA are real."""
    loop = subjects.build_acr(**options)
    model = loop.model
    model.backbone.extract = lambda images: images[:, :1, :1, :1].expand(-1, model.backbone.channels, -1, -1)
    gradients = [torch.zeros_like(parameter) for parameter in model.parameters()]

    def set_gradients(*_: Any) -> None:
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient if parameter.grad is None else parameter.grad

    loop.state.updater.optimizer.register_step_pre_hook(set_gradients)
    return time_training(loop, *timing)


def count_operations(timing: list[int], prefetches_views: bool, steps: int = 32) -> Measurement:
    """The operations that the paper's step dispatches, except tensor views. Only the count means anything."""
    loop, calls = subjects.build_acr(images=2000, precision="bf16"), []
    loader, on_host = loop.loader, {"lift_fresh", "empty", "_pin_memory"}
    loader.config = replace(loader.config, prefetches_views=prefetches_views)

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            calls.append(op.namespace == "aten" and not op.is_view and op._opname not in on_host)
            return op(*args, **(kwargs or {}))

    def build_small_batch(spec: Any, build_batch: Any = loader.build_batch) -> Any:
        """The net's count is the same on these, and a CPU is slow."""
        return {key: x[:2, :, :4, :4] if x.ndim > 1 else x[:2] for key, x in build_batch(spec).items()}

    loader.build_batch = build_small_batch
    loop.run_step(next(loader.iter_specs(0, 1)))
    specs = loader.iter_specs(0, steps)
    with Counter():
        measurement = time_calls(lambda: loop.run_step(next(specs)), 0, 1, steps)
    return {**measurement, "note": f"{sum(calls) / steps:.0f} operations a step"}


def measure_augmentation(timing: list[int], feed: str, augment: str) -> Measurement:
    """A step's 128 weak and 128 strong views of photographs, on one core."""
    torch.set_num_threads(1)
    loop = subjects.build_acr(images=2000, device="cpu", feed=feed, augment=augment, num_workers=0)
    tiles = torch.tensor(load_sample_image("china.jpg")).unfold(0, 32, 8).unfold(1, 32, 8).flatten(0, 1)
    images = loop.loader.dataset.images if feed == "device" else loop.loader.datasets["train_ulb"].data
    images[:] = tiles[:2000].permute(0, 2, 3, 1).numpy()
    specs = loop.loader.iter_specs(0, 20_000)
    return time_calls(lambda: loop.loader.build_batch(next(specs)), *timing)


def measure_task(timing: list[int], side: str, name: str, images: int = 10_000) -> Measurement:
    """An evaluation on `images` images, or a checkpoint."""
    subject = getattr(subjects, f"build_{side}")(per_step=20)
    time_training(subject, 1, 1, 1)
    if side == "acr":
        subject.loader.eval_rows = subject.loader.eval_rows[:images]
        tasks = {
            "checkpoint": lambda: save_checkpoint(subject.state.state_dict(), subject.directory.latest_checkpoint),
            "evaluation": subject.evaluator.evaluate,
        }
    else:
        subject.dataset_dict["eval"].data = subject.dataset_dict["eval"].data[:images]
        tasks = {
            "checkpoint": lambda: subject.save_model("timed.pth", subject.save_dir),
            "evaluation": subject.evaluate,
        }
    return time_calls(tasks[name], *timing)


def measure_memory(timing: list[int], images: int) -> Measurement:
    """The small net's step on an unlabeled set of `images` images, with host and GPU memory early and late."""
    loop = subjects.build_acr(images=images, net="small_convnet")
    allocator.release_freed_memory()
    specs = loop.loader.iter_specs(0, 20_000)
    sizes = []

    def run_step() -> None:
        loop.run_step(next(specs))
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        sizes.append((resident + torch.cuda.memory_reserved()) >> 20)

    measurement = time_calls(run_step, *timing)
    return {**measurement, "note": f"{sizes[len(sizes) // 3]} MiB after a third, {sizes[-1]} MiB at the end"}


if __name__ == "__main__":
    name, options = sys.argv[1:]
    print(json.dumps(globals()[name](**json.loads(options))))
