"""USB's nets as backbones."""

import pytest
import torch

from tests.support import TINY, build_loop, get_first_spec


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        {"net": "resnet50"},
        {"net": "vit_tiny_patch2_32", "img_size": 32, "optim": "AdamW", "layer_decay": 0.5, "clip_grad": 1},
    ],
    ids=lambda overrides: overrides["net"],
)
def test_step_updates_usb_backbone(overrides):
    loop = build_loop(TINY, **overrides, batch_size=2)
    initial = (parameter := next(loop.model.backbone.parameters())).clone()
    assert loop.run_step(get_first_spec(loop))["train/total_loss"].isfinite()
    assert not torch.equal(parameter, initial)
