"""ACR, long-tailed semi-supervised image classification, as a plugin for Microsoft's USB (`semilearn`).

Importing this package does not import torch. It registers `acr` with USB when semilearn is, or gets, imported.
"""

from typing import TYPE_CHECKING, Any

import usb_acr.data.registry
import usb_acr.methods.registry
import usb_acr.nets.registry
import usb_acr.usb.registry  # noqa: F401 (these four add the built-in entries)
from usb_acr.api import Run, retrain, train
from usb_acr.errors import UserError
from usb_acr.inference.prediction import Prediction
from usb_acr.settings.registry import DATASETS
from usb_acr.usb.install import install_import_hooks

if TYPE_CHECKING:
    from usb_acr.methods.acr.loss import ACRLoss
    from usb_acr.model import Model, load
    from usb_acr.notebook import Trainer, get_algorithm, get_config

__version__ = "0.6.0"
__all__ = [
    "ACRLoss",
    "Model",
    "Prediction",
    "Run",
    "Trainer",
    "UserError",
    "get_algorithm",
    "get_config",
    "load",
    "retrain",
    "train",
]

install_import_hooks()


@DATASETS.on_first_use
def _add_custom_datasets() -> None:
    try:
        from usb_acr.labeling.registry import ENTRIES
    except ModuleNotFoundError as error:  # the plugin works without the application
        if not str(error.name).startswith("usb_acr.labeling"):
            raise
    else:
        DATASETS.entries.update(ENTRIES)


def __getattr__(name: str) -> Any:
    module: Any
    if name == "ACRLoss":
        import usb_acr.methods.acr.loss as module
    elif name in ("Model", "load"):
        import usb_acr.model as module
    elif name in __all__:
        import usb_acr.notebook as module
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(module, name)
