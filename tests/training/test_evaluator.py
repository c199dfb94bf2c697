"""Which model and which head are evaluated."""

from tests.support import TINY, build_algorithm, build_loop


def test_run_evaluator_uses_the_balanced_head_of_the_ema_model():
    loop = build_loop(TINY)
    loop.state.ema_model.balanced.bias.data[7] = 1000
    assert (loop.evaluator.compute_final_metrics().predictions == 7).all()


def test_usb_evaluate_uses_the_balanced_head_of_the_ema_model():
    algorithm = build_algorithm(TINY)
    algorithm.ema_model.balanced.bias.data[7] = 1000
    assert (algorithm.evaluate(return_logits=True)["eval/logits"].argmax(1) == 7).all()
