"""The schedule and the update against USB's, and loss scaling in fp16."""

import math

import pytest
import torch
from semilearn.core import AlgorithmBase
from semilearn.core.utils import get_cosine_schedule_with_warmup, get_optimizer

import usb_acr
from tests.support import (
    TINY,
    assert_same_run,
    build_algorithm,
    build_loop,
    get_first_spec,
    load_latest,
    read_metrics,
)
from tests.training.support import stop_after


@pytest.fixture(scope="module")
def fp16_run(tmp_path_factory):
    return usb_acr.train(TINY, precision="fp16", save_dir=tmp_path_factory.mktemp("fp16"))


def flatten_parameters(loop):
    return torch.nn.utils.parameters_to_vector(parameter.contiguous() for parameter in loop.model.parameters())


def get_hyperparameters(optimizer):
    """The learning rate and the weight decay of each parameter."""
    groups = optimizer.param_groups
    return {each: (float(group["lr"]), group["weight_decay"]) for group in groups for each in group["params"]}


@pytest.mark.parametrize("warmup_steps", [0, 4])
def test_learning_rate_matches_usb_cosine_schedule(tiny, warmup_steps):
    schedule = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), 12, num_warmup_steps=warmup_steps)
    records = read_metrics(usb_acr.train(tiny, num_log_iter=1, num_eval_iter=12, num_warmup_iter=warmup_steps))
    expected = [0.03 * schedule.lr_lambdas[0](step) for step in range(12)]
    assert [record["lr"] for record in records] == pytest.approx(expected)


def test_update_matches_usb_sgd():
    loop, reference = (build_loop(TINY, net="wrn_28_2", precision="fp32") for _ in range(2))
    optimizer = get_optimizer(reference.model, "SGD", 0.03, 0.9, 5e-4)
    for step, spec in enumerate(loop.loader.iter_specs(0, 2)):
        loop.run_step(spec)
        for group in optimizer.param_groups:
            group["lr"] = 0.03 * math.cos(7 * math.pi * step / 16 / 12)
        reference.compute_loss(spec)[1].loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(loop.model.state_dict(), reference.model.state_dict(), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("net", ["wrn_28_2", "vit_tiny_patch2_32"])
def test_layer_decay_matches_usb_for_each_parameter(net):
    loop = build_loop(TINY, net=net, img_size=32, layer_decay=0.5)
    actual = get_hyperparameters(loop.state.updater.optimizer)
    expected = get_hyperparameters(get_optimizer(loop.model.backbone, "SGD", 0.03, 0.9, 5e-4, 0.5))
    assert [actual[parameter] for parameter in expected] == [pytest.approx(each) for each in expected.values()]
    assert actual[loop.model.balanced.weight] == pytest.approx((0.03, 5e-4))


@pytest.mark.parametrize("overrides", [{}, {"clip_grad": 0.1}, {"optim": "AdamW", "lr": 1e-4}], ids=str)
def test_fp16_overflow_skips_the_update_and_the_next_matches_fp32(overrides, monkeypatch):
    fp16, fp32 = (build_loop(TINY, precision=precision, p_cutoff=1, **overrides) for precision in ("fp16", "fp32"))
    monkeypatch.setattr(torch, "empty_like", lambda x: torch.full_like(x, torch.nan))  # like uninitialized memory
    spec, scaler, initial = get_first_spec(fp16), fp16.state.updater.scaler, flatten_parameters(fp16)
    scaler.load_state_dict(scaler.state_dict() | {"scale": 2.0**40})
    fp16.run_step(spec)
    assert torch.equal(flatten_parameters(fp16), initial) and scaler.get_scale() == 2**39
    scaler.update(256.0)
    fp16.run_step(spec)
    fp32.run_step(spec)
    actual, expected = flatten_parameters(fp16) - initial, flatten_parameters(fp32) - initial
    assert (actual - expected).norm() < 0.25 * expected.norm()


@pytest.mark.slow
def test_loss_scaler_is_restored_on_resumption(tiny, fp16_run):
    with stop_after(5):
        assert usb_acr.train(tiny, precision="fp16").results is None
    assert_same_run(resumed := usb_acr.train(tiny, precision="fp16"), fp16_run)
    assert load_latest(resumed)["loss_scaler"] == load_latest(fp16_run)["loss_scaler"] != {}


@pytest.mark.slow
def test_usb_loop_gives_the_same_weights_in_fp16(tiny, fp16_run):
    AlgorithmBase.train(algorithm := build_algorithm(tiny, precision="fp16"))
    torch.testing.assert_close(algorithm.model.state_dict(), load_latest(fp16_run)["model"], atol=0, rtol=0)
