"""The checkpoint file. docs/runs.md lists its keys."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from usb_acr.errors import UserError
from usb_acr.io.atomic import write_atomic
from usb_acr.migration import migrate_checkpoint, stamp_checkpoint

Checkpoint = dict[str, Any]


def save_checkpoint(checkpoint: Checkpoint, *paths: Path) -> None:
    """Every tensor goes through the CPU, so that the file opens anywhere. Shared ones stay shared."""
    copies: dict[tuple[object, ...], Tensor] = {}

    def copy_to_cpu(tensor: Tensor) -> Tensor:
        return copies.setdefault((tensor.data_ptr(), tensor.shape, tensor.dtype), tensor.cpu())

    torch.save(stamp_checkpoint(tree_map_only(Tensor, copy_to_cpu, checkpoint)), buffer := io.BytesIO())
    buffer.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise UserError(
            f"The method's state holds a {unsafe[0]}, so its checkpoint could not be opened safely, "
            "and is not written. Save tensors, and Python's numbers, text, lists and dictionaries."
        )
    for path in paths:
        write_atomic(path, buffer.getvalue())  # a memoryview left in a traceback can crash Python 3.12


def load_checkpoint(path: Path) -> Checkpoint:
    """Onto the CPU, in the current format, and without running any code from the file."""
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify the checksums
                raise ValueError("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a corrupt zip or pickle can raise nearly anything
        raise UserError(
            f"The checkpoint {path} is corrupt or unreadable ({str(error).partition('. ')[0]}). Restore it, "
            "move it away to resume from model_best.pth, or choose another save_name for a new run."
        ) from None
    return migrate_checkpoint(checkpoint, path)
