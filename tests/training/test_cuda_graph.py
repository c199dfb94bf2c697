"""The step can be compiled, and captured as a CUDA graph, as far as a CPU can show it."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import usb_acr
from tests.support import TINY, assert_same_run, build_loop, get_first_spec, get_learned_state
from tests.training.support import stop_after
from usb_acr.data import data_loader
from usb_acr.training.cuda_graph import WARMUP_STEPS, CudaGraphStep

SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
VARIANTS = [
    {"augment": "paper"},
    {"acr_estimator": "em"},
    {"imb_algorithm": "simpro"},
    {"feed": "usb", "net": "wrn_28_2", "acr_estimator": "counts", "optim": "AdamW", "clip_grad": 1},
]


class OperationRecorder(TorchDispatchMode):
    """Records the operator, the arguments and the result of each ATen call."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.namespace == "aten":
            self.calls.append((op, *tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))))
        return result


class FakeGraphBackend(OperationRecorder):
    """A `GraphBackend` with a CUDA graph's semantics: a replay runs no Python, and reuses the captured memory."""

    def __init__(self, list_state):
        super().__init__()
        self.list_state = list_state

    def warm_up(self, function):
        return function()

    def capture(self, function):
        snapshot = [(tensor, tensor.clone()) for tensor in self.list_state()]
        with self:
            outputs = function()
        for tensor, value in snapshot:  # as capturing a CUDA graph executes nothing
            tensor.detach().copy_(value)
        return outputs

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def list_state_tensors(state):
    tensors = [leaf for leaf in tree_leaves(get_learned_state(state.state_dict())) if isinstance(leaf, torch.Tensor)]
    updater = state.updater
    return [*tensors, updater.scheduler.position, updater.scheduler.rates, updater.ema.updates, state.update_count]


def build_warmed_up_loop(**overrides):
    """A loop that has run one step, and the specs of its next eight."""
    loop = build_loop(TINY, **overrides)
    specs = loop.loader.iter_specs(0, 9)
    loop.run_step(next(specs))
    return loop, specs


def find_host_operations(function):
    """The calls that would synchronize with the device, or copy a new tensor to it."""
    with OperationRecorder() as recorder:
        function()
    found = []
    for op, args, *_ in recorder.calls:
        if op is torch.ops.aten.index.Tensor:  # its shape depends on the data only when an index is a mask
            found += [op for index in args[1] if index is not None and index.dtype == torch.bool]
        elif SYNCHRONIZING_TAGS & set(op.tags) or op is torch.ops.aten.lift_fresh.default:
            found.append(op)
    return found


@pytest.mark.parametrize(
    "function",
    [lambda x: x[0].item(), lambda x: x[x > 0], lambda x: x + torch.tensor(1)],
    ids=["item", "mask", "host tensor"],
)
def test_host_operations_are_detected(function):
    assert find_host_operations(lambda: function(torch.ones(3)))


@pytest.mark.parametrize("overrides", VARIANTS, ids=str)
def test_step_has_no_host_operations(overrides):
    loop, specs = build_warmed_up_loop(**overrides)
    assert not find_host_operations(partial(loop.run_step, next(specs)))


@pytest.mark.slow
def test_loop_has_no_host_operations_between_logged_steps(tiny):
    def count_host_operations(step_count):
        periods = dict.fromkeys(["num_train_iter", "num_eval_iter", "num_log_iter"], step_count)
        return len(find_host_operations(build_loop(tiny, **periods, save_name=str(step_count)).fit))

    assert count_host_operations(3) == count_host_operations(9)


def test_paper_step_with_prefetched_views_launches_at_most_450_operations(monkeypatch):
    """The count bounds the speed of an eager step on a GPU. It does not depend on the tensors' sizes."""
    loop = build_loop(TINY, net="wrn_28_2", augment="paper", precision="bf16", batch_size=2, img_size=4)
    loop.loader.config = replace(loop.loader.config, prefetches_views=True)
    pixel_ratio = (64 * 32**2) // (2 * 4**2)  # so that as many steps are prefetched as at the paper's sizes
    monkeypatch.setattr(data_loader, "PREFETCHED_PIXELS", data_loader.PREFETCHED_PIXELS // pixel_ratio)
    loop.run_step(get_first_spec(loop))

    def count_launches(function):
        with OperationRecorder() as recorder:
            function()
        return sum(not op.is_view and op._opname not in ("lift_fresh", "empty") for op, *_ in recorder.calls)

    specs = []
    loader_count = count_launches(lambda: specs.extend(loop.loader.iter_specs(0, 32)))
    step_count = count_launches(lambda: loop.run_step(specs[0]))
    assert 0 < loader_count / 32 + step_count <= 450


def test_loss_is_computable_on_fake_tensors():
    loop, specs = build_warmed_up_loop()
    spec = next(specs)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        _, step = loop.compute_loss(tree_map(mode.from_tensor, spec))
    assert step.loss.shape == ()


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{}, {"acr_estimator": "em"}, {"imb_algorithm": "simpro"}], ids=str)
def test_step_compiles_once_as_one_graph_and_matches_eager(overrides):
    eager, compiled = (build_loop(TINY, **overrides, precision="fp32") for _ in range(2))
    compiled.loader.prepare()
    torch.compiler.reset()
    compiled.compute_loss = torch.compile(compiled.compute_loss, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for spec in eager.loader.iter_specs(0, 7):
            torch.testing.assert_close(compiled.run_step(spec), eager.run_step(spec), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [{}, {"optim": "AdamW", "acr_estimator": "em"}, {"imb_algorithm": "simpro", "simpro_period": 5}],
    ids=str,
)
def test_replayed_and_resumed_run_equals_eager_run(tiny, overrides):
    # The captures are at steps 3 and 15, so replays cross both warm-ups, updates of τ and the learning rate's decay.
    settings = {**tiny, "num_train_iter": 24, "acr_warmup_steps": 5, "num_warmup_iter": 6, **overrides}
    for last_step in 12, 24:
        loop = build_loop(settings)
        backend = FakeGraphBackend(partial(list_state_tensors, loop.state))
        loop.run_step = CudaGraphStep(loop.run_step, backend)
        with stop_after(12):
            loop.fit()
        assert backend.calls and loop.state.progress.step == last_step
    assert_same_run(loop.directory.path, usb_acr.train(settings, save_name="eager"))


def test_capture_error_prints_a_hint_with_the_setting(capsys):
    class FailingBackend:
        def warm_up(self, function):
            return function()

        def capture(self, function):
            raise RuntimeError("operation not permitted when stream is capturing")

    step = CudaGraphStep(dict, FailingBackend())
    for _ in range(WARMUP_STEPS):
        step({})
    with pytest.raises(RuntimeError, match="capturing"):
        step({})
    assert "Set cuda_graph to false" in capsys.readouterr().err
