"""Importing semilearn quietly, and without the libraries that an image run has no use for."""

import sys
import warnings
from collections.abc import Callable
from importlib import util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import wrapt

from usb_acr.errors import UserError

# They take half of semilearn's import time, and each may be missing, or built for another torch.
DEFERRED_MODULES = "aim", "skimage", "skimage.util", "torchaudio", "transformers", "wandb"


class _LazyModule(ModuleType):
    """Returns the real module's attributes as proxies, which import it on first use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return wrapt.lazy_import(self.__name__, name)


class SemilearnFinder:
    """Whoever imports semilearn, it loads with lazy modules in `sys.modules`, and then `on_import` is called."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self.on_import = on_import

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "semilearn":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(execute, module)
        return spec

    def _load(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        import torchvision  # noqa: F401 (first, as torch looks for transformers while it loads)

        lazy_modules = {name: _LazyModule(name) for name in DEFERRED_MODULES if name not in sys.modules}
        sys.modules.update(lazy_modules)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # deprecations within USB, which no user can act on
                execute(module)
        finally:
            for name in lazy_modules:
                del sys.modules[name]
        self.on_import()


def import_semilearn(required: bool = True) -> None:
    if "semilearn" in sys.modules or util.find_spec("semilearn"):
        import semilearn  # noqa: F401
    elif required:
        raise UserError(
            "This needs USB, which pip cannot install by itself on Windows or on Python 3.13 and later. "
            "Run: pip install --no-deps semilearn==0.3.2"
        )
