"""ACRLoss against the authors' numbers, and its properties on random input."""

import json

import numpy as np
import pytest
import torch

from tests.methods.acr.support import make_confident_inputs, make_random_inputs
from tests.support import ROOT
from usb_acr import ACRLoss, UserError

# 40 steps of logits, with what the code released by Wei and Gan (commit 9a8f421) computed from them.
TRACE_FILE = ROOT / "tests/fixtures/acr_reference_trace.npz"
TERMS = "labeled", "balanced_labeled", "consistency", "balanced_consistency"
ESTIMATORS = "presence", "counts", "em"


def test_loss_matches_the_reference_trace():
    trace = dict(np.load(TRACE_FILE))
    criterion = ACRLoss(trace["class_counts"], **json.loads(str(trace.pop("settings"))))
    for step in range(40):
        record = {name: torch.as_tensor(array[step]) for name, array in trace.items() if len(array) == 40}
        standard, balanced = (
            tuple(record[f"{head}_{view}"] for view in ("labeled", "weak", "strong"))
            for head in ("standard", "balanced")
        )
        output = criterion(standard, balanced, record["targets"], record["is_unlabeled"])
        actual = {f"loss_{term}": getattr(output, term) for term in TERMS}
        actual |= {"total": output.total, "tau": criterion.tau, "prior": criterion.prior}
        for name, value in actual.items():
            torch.testing.assert_close(value, record[name].float(), atol=1e-4, rtol=0, msg=f"{name}, step {step}")


@pytest.mark.parametrize(
    ("estimator", "expected"), [("presence", [0.5, 0.5, 0]), ("counts", [0.75, 0.25, 0]), ("em", [0.75, 0.25, 0])]
)
def test_prior_counts_only_images_under_is_unlabeled(estimator, expected):
    criterion = ACRLoss([9, 3, 1], prior_momentum=0, warmup_steps=0, estimator=estimator)
    criterion(*make_confident_inputs([0, 0, 0, 1, 2], 3), torch.tensor([True, True, True, True, False]))
    assert criterion.prior.tolist() == pytest.approx(expected, abs=1e-9)


def test_loss_without_balanced_head_is_the_sum_of_the_standard_terms():
    standard, balanced, targets = make_random_inputs(3)
    two_heads, one_head = (ACRLoss([30, 10, 3])(standard, logits, targets) for logits in (balanced, None))
    assert one_head.total == two_heads.labeled + two_heads.consistency and one_head.balanced_consistency == 0


def test_weak_view_gets_no_gradient():
    standard, balanced, targets = make_random_inputs(5, scale=20)
    for logits in (*standard, *balanced):
        logits.requires_grad_()
    ACRLoss([5, 4, 3, 2, 1])(standard, balanced, targets).total.backward()
    for labeled, weak, strong in standard, balanced:
        assert weak.grad is None
        assert labeled.grad.any() and strong.grad.any()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_state_dict_holds_all_state(estimator):
    original, restored = (ACRLoss([30, 10, 3], warmup_steps=2, tau_period=4, estimator=estimator) for _ in range(2))
    for _ in range(7):
        original(*make_random_inputs(3))
    restored.load_state_dict(original.state_dict())
    for inputs in [make_random_inputs(3) for _ in range(7)]:
        torch.testing.assert_close(original(*inputs), restored(*inputs), atol=0, rtol=0)
    assert original.tau == restored.tau and torch.equal(original.prior, restored.prior) and original.prior.std() > 0


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_evaluation_mode_changes_no_state(estimator):
    criterion = ACRLoss([30, 10, 3], warmup_steps=0, tau_period=1, estimator=estimator).eval()
    before = {name: value.clone() for name, value in criterion.state_dict().items()}
    criterion(*make_random_inputs(3))
    torch.testing.assert_close(dict(criterion.state_dict()), before, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("scale", [0.0, 5.0, 1e4])
@pytest.mark.parametrize("class_count", [2, 10, 3000])
@pytest.mark.parametrize("estimator", ["presence", "em"])
def test_outputs_state_and_gradients_are_finite(class_count, scale, dtype, estimator):
    counts = (10 ** (6 * torch.rand(class_count))).long()
    criterion = ACRLoss(counts, warmup_steps=1, tau_period=2, prior_momentum=0, estimator=estimator)
    for _ in range(6):
        *heads, targets = make_random_inputs(class_count, scale)
        heads = [tuple(logits.to(dtype).requires_grad_() for logits in head) for head in heads]
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            output = criterion(*heads, targets)
        output.total.backward()
        for value in (*output, *criterion.state_dict().values(), heads[0][2].grad):
            assert value.isfinite().all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("class_count", [2, 7, 100])
def test_loss_is_equivariant_under_class_permutation(class_count, estimator):
    counts, order = torch.randperm(class_count) ** 2 + 1, torch.randperm(class_count).roll(1)
    options = {"warmup_steps": 2, "tau_period": 3, "prior_momentum": 0.7, "estimator": estimator}
    original, permuted = ACRLoss(counts, **options), ACRLoss(counts[order], **options)
    for _ in range(12):
        *heads, targets = make_random_inputs(class_count, scale=10)
        permuted_heads = [tuple(logits[..., order] for logits in head) for head in heads]
        *terms, labels = permuted(*permuted_heads, order.argsort()[targets])
        torch.testing.assert_close((*terms, torch.where(labels < 0, -1, order[labels])), (*original(*heads, targets),))
        torch.testing.assert_close((permuted.tau, permuted.prior), (original.tau, original.prior[order]))


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"cat": 3, "dog": 0}, {}, "class dog"),
        ([3, 0, 1], {}, "class 1"),
        ([3], {}, "at least two"),
        ([3, 1], {"estimator": "count"}, "presence, counts"),
        ([3, 1], {"tau_period": 0}, "tau_period"),
        ([3, 1], {"threshold": 95}, "threshold"),
    ],
)
def test_invalid_arguments_are_rejected(counts, options, message):
    with pytest.raises(UserError, match=message):
        ACRLoss(counts, **options)


def test_strong_logits_without_a_view_axis_are_rejected():
    (labeled, weak, strong), balanced, targets = make_random_inputs(3)
    with pytest.raises(UserError, match=r"\[V, U, 3\]"):
        ACRLoss([3, 2, 1])((labeled, weak, strong[0]), balanced, targets)
