"""SimCLR's loss, and its two stages."""

import math

import pytest
import torch

import usb_acr
from tests.support import TINY, build_loop, read_metrics
from usb_acr.methods.simclr import compute_nt_xent


def test_nt_xent_matches_its_formula():
    projected = torch.randn(6, 5)
    kernel = [[math.exp(torch.cosine_similarity(a, b, 0) / 0.5) for b in projected] for a in projected]
    terms = [-math.log(kernel[i][(i + 3) % 6] / (sum(kernel[i]) - kernel[i][i])) for i in range(6)]
    assert compute_nt_xent(projected, 0.5).item() == pytest.approx(sum(terms) / 6, rel=1e-5)


def test_supervised_loss_starts_after_pretraining(tiny):
    records = read_metrics(usb_acr.train(tiny, imb_algorithm="simclr", simclr_pretrain_share=0.5))
    assert ["train/sup_loss" in record for record in records] == [False] * 3 + [True] * 3


def test_ema_restarts_after_pretraining():
    loop = build_loop(TINY, imb_algorithm="simclr", simclr_pretrain_share=0.5, ema_m=0.99)
    layer, ema_layer = loop.model.backbone.blocks[0][0], loop.state.ema_model.backbone.blocks[0][0]
    restart_steps = []
    for step, spec in enumerate(loop.loader.iter_specs(0, 9)):
        loop.run_step(spec)
        if torch.equal(layer.weight, ema_layer.weight):
            restart_steps.append(step)
    assert restart_steps == [0, 6]
