"""From a checkpoint to the part of its EMA model that predicts."""

from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn

from usb_acr.builder import build_net
from usb_acr.errors import UserError
from usb_acr.methods.label_propagation.probe import disable_autocast
from usb_acr.settings.schema import Settings
from usb_acr.training.checkpoint import Checkpoint
from usb_acr.usb.startup import import_semilearn


class Classifier(nn.Module):
    """One `output` of a backbone, or else a linear `head` on its features."""

    def __init__(self, backbone: Any, head: nn.Linear | None = None, output: str = "logits") -> None:
        super().__init__()
        self.backbone, self.head, self.output, self.temperature = backbone, head, output, 1.0

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Calibrated `logits`, and the backbone's `feat` and `ood_score` where it has them."""
        out = self.backbone(images)
        with disable_autocast(images.device) if "ood_score" in out else nullcontext():
            logits = out[self.output] if self.head is None else self.head(out["feat"])
        extras = {key: out[key] for key in ("feat", "ood_score") if isinstance(out.get(key), Tensor)}
        return {"logits": logits.float() / self.temperature, **extras}


def restore_classifier(saved: Checkpoint, settings: Settings) -> Classifier:
    """It needs the method's code only if the checkpoint has no layout."""
    layout, class_count = saved["layout"], len(saved["classes"])
    if layout is None:
        import_semilearn()
        from usb_acr.usb.factory import build_untrained_model

        classifier = Classifier(build_untrained_model(settings, class_count), output=saved["scored_output"])
        layout = {"net": "", "head": None}
    else:
        net = build_net(settings, class_count, weights=False)
        classifier = Classifier(net, nn.Linear(net.num_features, class_count) if layout["head"] else None)
    weights = {
        new + name.removeprefix(old): tensor
        for new, old in (("backbone.", layout["net"]), ("head.", layout["head"]))
        for name, tensor in saved["ema_model"].items()
        if old is not None and name.startswith(old)
    }
    shapes, expected = ({name: x.shape for name, x in each.items()} for each in (weights, classifier.state_dict()))
    if saved.get("has_own_net") or shapes != expected:
        raise UserError(f"This run's net is a custom one, and not {settings.net.name}. Use Trainer.predict.")
    classifier.load_state_dict(weights)
    classifier.temperature = saved["temperature"] or 1.0
    return classifier
