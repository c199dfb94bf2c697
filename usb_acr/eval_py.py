"""What the patch in patches/ gives USB's eval.py, so that it evaluates exported weights, on a CPU too."""

import multiprocessing
from argparse import Namespace
from typing import Any

import torch

from usb_acr.cli.entry import exit_on_user_error
from usb_acr.errors import UserError
from usb_acr.inference.export import EXPORT_MARKER
from usb_acr.io.view_spec import ViewSpec
from usb_acr.settings.registry import DATASETS
from usb_acr.settings.resolve import resolve_settings
from usb_acr.usb.startup import import_semilearn
from usb_acr.usb.workarounds import redirect_cuda

import_semilearn()


def get_dataset(args: Namespace, *more: Any) -> dict[str, Any]:
    """For exported weights, the test set as this package reads it. For any others, USB's datasets."""
    from usb_acr.usb import batches, datasets

    if not torch.cuda.is_available():
        redirect_cuda(torch.device("cpu")).__enter__()  # for the rest of the script
    multiprocessing.set_start_method(batches.START_METHOD, force=True)  # for the script's data loader
    exported = torch.load(args.load_path, map_location="cpu", weights_only=True)
    if exported.get("origin") != EXPORT_MARKER:
        return datasets.get_dataset(args, *more)
    with exit_on_user_error():
        if exported.get("dataset", args.dataset) != args.dataset:
            raise UserError(f"These weights are for {exported['dataset']}. Give that as --dataset.")
        if (entry := DATASETS[args.dataset]).class_count is None:
            raise UserError("eval.py cannot read custom images. Evaluate the run with `usb-acr eval`.")
        if not entry.load_eval_set:
            return datasets.get_dataset(args, *more)
        flags = {key: exported.get(key, getattr(args, key)) for key in ("dataset", "data_dir", "img_size")}
        settings = resolve_settings(flags | {"num_labels": entry.class_count})  # the smallest split
        images, labels = entry.load_eval_set(settings)
        return {"eval": datasets.wrap_arrays(images, labels, ViewSpec.from_settings(settings), entry.class_count)}
