"""The registered class, used as USB's scripts and training loop use an algorithm."""

import logging
import os
import sys

import pytest
import semilearn
import torch
from semilearn.core import AlgorithmBase, ImbAlgorithmBase
from semilearn.core.hooks import Hook
from semilearn.core.utils import IMB_ALGORITHMS, TBLog, get_logger
from semilearn.imb_algorithms import get_imb_algorithm
from torch.nn.parallel import DataParallel, DistributedDataParallel

import usb_acr
from tests.support import (
    assert_same_run,
    build_algorithm,
    get_learned_state,
    get_run_directory,
    load_latest,
    start_process,
)
from tests.usb.support import LOOPS, build_usb_args, build_with_usb, parametrize_loops
from usb_acr import UserError


def run_main_worker(args, wrap, train):
    """The steps of `main_worker` in USB's train.py, which its wheel lacks."""
    directory = str(get_run_directory(vars(args)))
    logger = get_logger(f"{directory} {args.rank}", directory, "INFO")
    logger.setLevel(logging.INFO)
    algorithm = build_with_usb(args, TBLog(directory, "tensorboard", use_tensorboard=True), logger)
    algorithm.model, algorithm.ema_model = wrap(algorithm.model), wrap(algorithm.ema_model)
    if args.resume:
        algorithm.load_model(args.load_path)
    train(algorithm)
    assert algorithm.results_dict["eval/best_acc"] > 0
    algorithm.save_model("final.pth", f"{directory}/new/directory")
    return algorithm


@pytest.mark.slow
@parametrize_loops
def test_main_worker_resumes_to_the_uninterrupted_state(tiny, train):
    uninterrupted = run_main_worker(build_usb_args(tiny, save_name="whole"), lambda model: model, LOOPS["usb_acr"])
    assert isinstance(uninterrupted, ImbAlgorithmBase) and type(uninterrupted.args.remark) is object
    stopped = build_with_usb(build_usb_args(tiny, save_name="stopped", max_minutes=1e-9))
    for _ in range(5):
        stopped.train()

    load_path = str(stopped.settings.run.directory / "latest_model.pth")
    run_main_worker(build_usb_args(tiny, resume=True, load_path=load_path), DataParallel, train)
    final = get_run_directory(tiny) / "new/directory/final.pth"
    saved, expected = torch.load(final, weights_only=True), load_latest(uninterrupted.settings.run.directory)
    torch.testing.assert_close(get_learned_state(saved), get_learned_state(expected), atol=0, rtol=0)
    assert usb_acr.load(final).evaluate()["accuracy"] == uninterrupted.evaluate()["eval/top-1-acc"]
    assert (get_run_directory(tiny) / "log.txt").read_text().count("12 iteration") == 1
    assert saved["pseudo_labels"].tolist() == expected["pseudo_labels"].tolist()


def run_rank(rank, settings, loop, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    args = build_usb_args(settings, distributed=True, multiprocessing_distributed=True, rank=rank, world_size=2)

    def wrap(model):  # as USB's `send_model_cuda` does
        return DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=True)

    algorithm = run_main_worker(args, wrap, LOOPS[loop])
    torch.save([algorithm.acr.criterion.prior, *algorithm.model.parameters()], f"{store}.{rank}")
    torch.distributed.barrier()


@pytest.mark.slow
@pytest.mark.parametrize("loop", LOOPS)
def test_main_worker_keeps_two_ranks_synchronized(tiny, tmp_path, loop):
    for process in [start_process(run_rank, rank, tiny, loop, tmp_path / "store") for rank in range(2)]:
        process.join(120)
        process.kill()
    torch.testing.assert_close(*(torch.load(tmp_path / f"store.{rank}") for rank in range(2)), atol=0, rtol=0)
    directory = get_run_directory(tiny)
    assert load_latest(directory)["it"] == 12 and usb_acr.load(directory).classes == list("0123456789")


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{}, {"feed": "usb"}, {"acr_estimator": "em", "clip_grad": 1}], ids=str)
def test_registered_class_and_train_give_identical_runs(tiny, overrides):
    build_algorithm(tiny, **overrides).train()
    assert_same_run(get_run_directory(tiny), usb_acr.train(tiny, **overrides, save_name="command"))


def test_usb_loop_rejects_the_directory_of_another_run(tiny):
    usb_acr.train(tiny)
    with pytest.raises(UserError, match="other settings"):
        AlgorithmBase.train(build_algorithm(tiny, lr=0.1))


@parametrize_loops
def test_evaluating_the_standard_head_in_a_hook_keeps_the_saved_head(tiny, train):
    algorithm, hook = build_algorithm(tiny), Hook()
    hook.after_train_step = lambda algorithm: algorithm.evaluate("eval", out_key="logits_standard")
    algorithm.register_hook(hook)
    train(algorithm)
    assert load_latest(get_run_directory(tiny))["layout"]["head"] == "balanced."


def test_load_rejects_a_custom_net_saved_under_a_built_in_name(tiny):
    def build_tanh_net(**options):
        net = semilearn.nets.small_convnet(**options)
        net.blocks[0][3] = torch.nn.Tanh()
        return net

    get_imb_algorithm(build_usb_args(tiny), build_tanh_net, None, None).train()
    with pytest.raises(UserError, match="a custom one, and not small_convnet"):
        usb_acr.load(get_run_directory(tiny))


def test_directly_constructed_class_is_recorded_as_acr(tiny):
    args = build_usb_args(tiny, algorithm="freematch")
    args.imb_algorithm = None
    IMB_ALGORITHMS["acr"](args, semilearn.get_net_builder(args.net, False)).train()
    saved = load_latest(get_run_directory(tiny))
    assert saved["settings"]["imb_algorithm"] == "acr" and saved["rival"]["MaskingHook.time_p"] > 0.1
    assert '"method": "acr"' in (get_run_directory(tiny) / "results.json").read_text()


@pytest.mark.slow
def test_standard_head_predicts_when_the_balanced_head_is_disabled(tiny):
    untrained = build_algorithm(tiny, acr_balanced_head=False).model
    run = usb_acr.train(tiny, acr_balanced_head=False, num_train_iter=60, num_eval_iter=60, precision="fp32")
    saved, model = load_latest(run), usb_acr.load(run)
    assert torch.equal(saved["model"]["balanced.weight"], untrained.balanced.weight)
    assert model.module.head is None and model.evaluate()["accuracy"] == run.results["accuracy"] > 0.2
    assert torch.equal(model.module.backbone.classifier.weight, saved["ema_model"]["backbone.classifier.weight"])
