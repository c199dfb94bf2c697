"""The provenance in results.json. tests/test_plugins.py covers the digests of plugins."""

import platform

import torch

import usb_acr
from usb_acr.settings.resolve import resolve_settings
from usb_acr.training.provenance import list_changed_plugins


def test_results_name_the_versions_and_the_hardware(tiny):
    provenance = usb_acr.train(tiny, precision="fp32").results["provenance"]
    assert provenance["versions"]["python"] == platform.python_version()
    assert torch.__version__.startswith(provenance["versions"]["torch"])
    expected = {"device": "cpu in fp32", "processes": 1, "cuda_graph": False, "compile": False}
    assert provenance["hardware"].items() >= expected.items() and provenance["plugins"] == {}


def test_missing_patch_is_a_change_and_a_missing_extension_was_imported_in_python(tiny):
    stored = {"patches": {"loss.py": "0123"}, "extensions": {"net.py": "4567"}}
    assert list_changed_plugins(stored, resolve_settings(tiny)) == ["loss.py"]
    assert list_changed_plugins(None, resolve_settings(tiny)) == []
