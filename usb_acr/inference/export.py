"""Exporting a trained model: as ONNX, and as weights for USB's eval.py."""

import io
import json
import logging
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from usb_acr.errors import UserError
from usb_acr.inference.predictor import Predictor
from usb_acr.io.atomic import check_output_path, write_atomic
from usb_acr.settings.registry import NETS

EXPORT_MARKER = "exported by usb_acr"


def export_model(model: Predictor, path: Path) -> list[Path]:
    """Writes ONNX to `path` and, for a net that USB's eval.py can build, one-head weights beside it."""
    if path.suffix != ".onnx":
        raise UserError(f"--out must end in .onnx, and {path} does not.")
    serializers = {path: _serialize_onnx}
    if _find_classifier(model) is not None:
        serializers[path.with_suffix(".pth")] = _serialize_weights
    for target in serializers:
        check_output_path(target, EXPORT_MARKER)
    for target, serialize in serializers.items():
        write_atomic(target, serialize(model))
    return list(serializers)


class _OnnxOutputs(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        out = self.classifier(images)
        return (out["logits"], out["ood_score"] > 0) if "ood_score" in out else (out["logits"],)


def _serialize_onnx(model: Predictor) -> bytes:
    spec = model.spec
    example = torch.zeros(2, 3, spec.size, spec.size, device=model.hardware.device)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _OnnxOutputs(model.module).eval(),
            (example,),
            input_names=["images"],
            output_names=["logits", "unknown"] if model.probe else ["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch", max=2**15)},),
            dynamo=True,
        )
    assert program is not None
    metadata = {"classes": model.classes, "img_size": spec.size, "mean": spec.mean, "std": spec.std}
    metadata |= {"interpolation": spec.interpolation, "centre_crop": spec.centre_crop}
    metadata |= {"resize": spec.resize, "levels": spec.levels or {}}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    program.model.doc_string = (
        f"An ACR classifier, {EXPORT_MARKER}. images: float32 RGB [N, 3, img_size, img_size], resized whole "
        "or, if resize is crop, from the central square (centre_crop of the shorter side), scaled to 0..1 "
        "(deep images by levels), minus mean, divided by std. logits: [N, classes]. unknown, where present: [N], "
        "true for an image that looks like none of the classes."
    )
    graphs: list[Any] = [program.model.graph, *program.model.functions.values()]
    for graph in graphs:
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, which hold this machine's paths
    return program.model_proto.SerializeToString()


def _find_classifier(model: Predictor) -> str | None:
    """The name of the net's linear classifier, if it has one and USB's eval.py can build the net."""
    net, settings = model.module.backbone, model.settings.net
    if settings.freeze_backbone or not NETS[settings.name].is_in_usb or hasattr(net, "backbone"):
        return None
    shape = len(model.classes), net.num_features
    names = [
        name
        for name, layer in net.named_modules()
        if isinstance(layer, nn.Linear) and layer.weight.shape == shape and layer.bias is not None
    ]
    return names[0] if len(names) == 1 else None


def _serialize_weights(model: Predictor) -> bytes:
    """The net's state dict, whose classifier is replaced by the head that predicts."""
    weights, head = model.module.backbone.state_dict(), _find_classifier(model)
    if model.module.head is not None:
        weights.update(model.module.head.state_dict(prefix=f"{head}."))
    for name in "weight", "bias":
        weights[f"{head}.{name}"] = weights[f"{head}.{name}"] / model.module.temperature
    weights = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    buffer = io.BytesIO()
    metadata = {"classes": model.classes, "dataset": model.settings.data.dataset, "img_size": model.spec.size}
    torch.save({"model": weights, "ema_model": weights, "origin": EXPORT_MARKER, **metadata}, buffer)
    return buffer.getvalue()
