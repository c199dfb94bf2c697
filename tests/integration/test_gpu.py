"""What only a GPU can show. Without one, all of these are skipped."""

from contextlib import contextmanager

import pytest
import torch
from sklearn.datasets import load_digits

import usb_acr
from tests.support import TINY, build_loop, get_learned_state, load_latest, read_metrics
from tests.training.test_cuda_graph import VARIANTS, build_warmed_up_loop
from tests.usb.test_baselines import ALL_METHODS, build_settings
from usb_acr import cli
from usb_acr.builder import MIN_STEPS_TO_COMPILE
from usb_acr.training.cuda_graph import CudaGraphStep
from usb_acr.usb.nets import USB_NETS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("variant", [*VARIANTS, {"precision": "fp16"}])
def test_the_step_never_synchronizes(variant):
    loop, specs = build_warmed_up_loop(**variant, device="cuda")
    spec = next(specs)
    with forbid_synchronization():
        loss = loop.run_step(spec)["train/total_loss"]
    assert loss.isfinite()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("policy", ["paper", "usb"])
def test_replays_make_fresh_views_that_match_the_cpus(policy, compiled):
    on_cpu, on_gpu = (
        build_loop(TINY, device=device, augment=policy, img_size=32, compile=True).loader for device in ("cpu", "cuda")
    )
    captured = CudaGraphStep(torch.compile(on_gpu.build_batch) if compiled else on_gpu.build_batch)
    for cpu_spec, gpu_spec in zip(on_cpu.iter_specs(0, 9), on_gpu.iter_specs(0, 9), strict=True):
        expected, actual = on_cpu.build_batch(cpu_spec), captured(gpu_spec)
        for key in expected:
            assert ((actual[key].cpu() - expected[key]).abs() > 0.02).float().mean() < 0.01


def test_prefetched_views_equal_those_of_single_steps():
    prefetching, stepwise = (build_loop(TINY, device="cuda", compile=flag).loader for flag in (False, True))
    for first, second in zip(prefetching.iter_specs(0, 9), stepwise.iter_specs(0, 9), strict=True):
        assert "inputs" in first
        torch.testing.assert_close(prefetching.build_batch(first), stepwise.build_batch(second), atol=0, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        {"precision": "fp16", "cuda_graph": False},
        {"precision": "fp16"},
        {"precision": "bf16"},
        {"precision": "fp16", "compile": True},
        {"precision": "bf16", "compile": True, "acr_estimator": "em"},
        {"precision": "bf16", "compile": True, "imb_algorithm": "simpro"},
    ],
    ids=str,
)
def test_it_trains_in_half_precision(tiny, overrides):
    run = usb_acr.train(tiny, device="cuda", num_train_iter=200, num_eval_iter=200, **overrides)
    assert run.results["accuracy"] > 0.3


@pytest.mark.parametrize(("compiled", "optim"), [(False, "SGD"), (False, "AdamW"), (True, "SGD")])
def test_the_graph_matches_eager(tiny, compiled, optim):
    settings = {
        **tiny,
        "optim": optim,
        "device": "cuda",
        "precision": "fp32",
        "lr": 0.001,
        "acr_warmup_steps": 5,
        "p_cutoff": 0,
    }
    eager = usb_acr.train(settings, compile=compiled, cuda_graph=False, save_name="eager")
    graph = usb_acr.train(settings, compile=compiled, cuda_graph=True)
    torch.testing.assert_close(
        get_learned_state(load_latest(graph)), get_learned_state(load_latest(eager)), atol=1e-2, rtol=1e-2
    )
    start = dict(build_loop(settings, device="cpu", save_name="start").model.named_parameters())
    for model in "model", "ema_model":  # whose weights move too little for that tolerance to tell
        moved, expected = (
            torch.cat([(load_latest(run)[model][name].cpu() - x).flatten() for name, x in start.items()])
            for run in (graph, eager)
        )
        assert (moved - expected).norm() < 0.1 * expected.norm()
    assert [line["lr"] for line in read_metrics(graph)] == [line["lr"] for line in read_metrics(eager)]


def test_a_gpu_and_a_cpu_resume_each_others_runs(tiny):
    for device in "cpu", "cuda", "cpu":
        usb_acr.train(tiny, device=device, max_minutes=1e-9)
    run = usb_acr.train(tiny, device="cuda")
    assert [line["step"] for line in read_metrics(run)] == [2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize("net", [*USB_NETS, "resnet50_cifar", "small_convnet", "whitened_convnet"])
def test_a_built_in_net_is_captured_by_default(net):
    loop = build_loop(TINY, device="cuda", net=net, img_size=None, batch_size=4, lr=0.001)
    assert loop.state.hardware.uses_cuda_graph
    step = CudaGraphStep(loop.run_step)
    losses = torch.tensor([step(spec)["train/total_loss"].item() for spec in loop.loader.iter_specs(0, 6)])
    assert losses.isfinite().all() and len(losses.unique()) == 6


@pytest.mark.parametrize("method", ALL_METHODS)
def test_every_method_trains_and_resumes(method, tmp_path):
    settings = build_settings(method, tmp_path, device="cuda", precision="auto")
    assert usb_acr.train(settings, max_minutes=1e-9).results is None
    run = usb_acr.train(settings)
    assert usb_acr.load(run).evaluate()["accuracy"] == pytest.approx(run.results["accuracy"], abs=0.02)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_label_propagation_predicts_alike_on_a_cpu_and_exports(tiny, weights, is_frozen, tmp_path):
    net = {"net": "timm/test_vit", "pretrain_path": weights, "img_size": 32, "freeze_backbone": is_frozen}
    run = usb_acr.train(tiny, **net, acr_estimator="graph", lr=1e-4, device="cuda")
    images = load_digits().images[:50] / 16
    on_gpu, on_cpu = (usb_acr.load(run, device=device).probabilities(images) for device in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, abs=0.1)
    cli.main(["export", str(run.path), "--out", str(tmp_path / "model.onnx")])
    assert (tmp_path / "model.onnx").stat().st_size


def test_a_long_run_is_compiled_by_default():
    assert build_loop(TINY, device="cuda", num_train_iter=MIN_STEPS_TO_COMPILE).state.hardware.uses_compile
