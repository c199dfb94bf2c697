"""What `import usb_acr` does to USB: three compatibility fixes, and the registration of ACR."""

import sys
from types import ModuleType, SimpleNamespace

import wrapt

from usb_acr.usb.startup import SemilearnFinder


def install_import_hooks() -> None:
    """Each step runs now if its module is loaded, or else as soon as it is."""
    wrapt.register_post_import_hook(_restore_timm_helpers, "timm.models.layers")
    wrapt.register_post_import_hook(_restore_profile_label, "cProfile")
    if "semilearn" in sys.modules:
        _register_with_usb()
    else:
        sys.meta_path.insert(0, SemilearnFinder(on_import=_register_with_usb))


def _restore_timm_helpers(layers: ModuleType) -> None:
    """USB's main branch imports a module that timm has moved."""
    from timm.layers import helpers

    sys.modules.setdefault(f"{layers.__name__}.helpers", helpers)


def _restore_profile_label(profiler: ModuleType) -> None:
    """USB's DASO imports this name, which Python 3.15 removed, and never uses it."""
    vars(profiler).setdefault("label", None)


def _register_with_usb() -> None:
    import ruamel.yaml
    from semilearn.core.utils import misc

    if ruamel.yaml.version_info >= (0, 18):  # which removed the function that USB reads configs with
        misc.yaml = SimpleNamespace(Loader=None, load=lambda text, Loader: ruamel.yaml.YAML(typ="safe").load(text))
    import usb_acr.usb.algorithm  # noqa: F401
