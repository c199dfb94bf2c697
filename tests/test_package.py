"""The package as a whole: its imports, its dependencies, and the built wheel."""

import ast
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from importlib.util import find_spec

import pytest
import torch
from PIL import Image

from tests.cli.support import run_failing_command
from tests.support import ROOT, read_table
from usb_acr.settings.config_files import SHIPPED_CONFIGS
from usb_acr.settings.registry import get_all_keys
from usb_acr.training import distributed

PACKAGE = ROOT / "usb_acr"
PRINT_ACR_CLASS = "print(semilearn.core.utils.IMB_ALGORITHMS['acr'].__name__)"


def run_python(script, **options):
    command = sys.executable, "-c", script
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def find_dynamic_imports(source):
    """The expressions that could reach one of the package's modules without an import statement."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call | ast.Subscript):
            target = ast.unparse(node.func if isinstance(node, ast.Call) else node.value)
            runs_code = target.removeprefix("builtins.") in ("__import__", "eval", "exec")
            is_lookup = re.fullmatch(r"(sys\.)?modules(\.\w+)?", target)
            if runs_code or (is_lookup and re.search(r"usb_acr|(?<!\.)__name__|__package__", ast.unparse(node))):
                yield ast.unparse(node)


@pytest.mark.parametrize(
    "expression",
    [
        "__import__(name)",
        "eval(text)",
        "builtins.exec(text)",
        "sys.modules['usb_acr.labeling']",
        "sys.modules.get(f'usb_acr.{name}')",
        "modules[f'{__package__}.labeling']",
    ],
)
def test_dynamic_import_check_detects(expression):
    assert list(find_dynamic_imports(f"model.eval(); sys.modules['semilearn']; {expression}")) == [expression]


def test_only_the_plugin_loader_imports_dynamically():
    paths = set(PACKAGE.rglob("*.py")) - {PACKAGE / "plugins.py"}
    assert paths
    assert [(path, each) for path in paths for each in find_dynamic_imports(path.read_bytes())] == []


def test_source_does_not_import_unittest():
    pattern = re.compile(rb"^\s*(from|import) unittest\b", re.MULTILINE)
    assert [path for path in PACKAGE.rglob("*.py") if pattern.search(path.read_bytes())] == []


def test_train_help_lists_every_setting(capsys):
    run_failing_command("train", "--help", status=0)
    listed = set(re.findall(r"^ +--(\w+)", capsys.readouterr().out, re.MULTILINE))
    assert listed - {"c", "plugin"} == get_all_keys().keys() > {"lr", "acr_tau_period", "darp_alpha", "simpro_tau"}


def test_ddp_emits_no_future_warning(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)  # or the model would not be wrapped
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):
            model = distributed.wrap_model(torch.nn.BatchNorm1d(2))
            model(torch.randn(4, 2)).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert isinstance(model, torch.nn.parallel.DistributedDataParallel)


@pytest.mark.slow
def test_cli_imports_no_torch_and_the_loss_no_semilearn():
    print_loaded = "print(*sorted({'torch', 'semilearn'} & set(sys.modules)) or ['-'])"
    script = f"import sys, usb_acr.cli; {print_loaded}; usb_acr.ACRLoss; {print_loaded}"
    assert run_python(script).split() == ["-", "torch"]


@pytest.mark.slow
def test_acr_registers_when_semilearn_is_imported_first():
    if not find_spec("aim") or subprocess.run([sys.executable, "-c", "import aim, torchaudio"]).returncode:
        pytest.skip("semilearn cannot be imported without usb_acr here")
    assert run_python(f"import semilearn, usb_acr; {PRINT_ACR_CLASS}") == "ACR\n"


@pytest.mark.slow
def test_semilearn_imports_and_trains_without_scikit_image_and_with_broken_requirements(tmp_path):
    (tmp_path / "skimage.py").write_text("raise ModuleNotFoundError(name='skimage')")
    for name in "aim", "torchaudio", "transformers", "wandb":
        (tmp_path / f"{name}.py").write_text("raise OSError('undefined symbol')")
    train = "usb_acr.train(num_train_iter=2, batch_size=4, imb_algorithm='abc')"
    stdout = run_python(f"import usb_acr, semilearn; {PRINT_ACR_CLASS}; {train}", cwd=tmp_path)
    assert stdout.startswith("ACR\n") and "2 steps" in stdout


WHEEL_SCRIPT = """
import importlib.util, os, sys

# An editable installation would supply the deleted package from the checkout.
sys.meta_path = [finder for finder in sys.meta_path if not finder.__module__.startswith("__editable__")]
import usb_acr.cli

assert usb_acr.__file__.startswith(os.getcwd()) and not importlib.util.find_spec("usb_acr.labeling")
usb_acr.cli.main(["train", "--c", "acr_digits", "--num_train_iter", "2"])
for command, *arguments in ["predict", "image.png"], ["eval"], ["export"]:
    usb_acr.cli.main([command, "saved_models/acr_digits", *arguments])
assert "semilearn" not in sys.modules

usb_acr.usb.startup.import_semilearn()
assert "wandb" not in sys.modules
assert sys.modules["semilearn.core.hooks.wandb"].wandb.init() == "the real module"
"""


@pytest.mark.slow
def test_wheel_trains_predicts_evaluates_and_exports_without_labeling(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "config", source / "config")
    shutil.copytree(PACKAGE, source / "usb_acr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "setup.py", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    expected = {path.relative_to(source).as_posix() for path in (source / "usb_acr").rglob("*") if path.is_file()}
    run_python("from setuptools.build_meta import build_wheel; build_wheel('..')", cwd=source)
    shutil.rmtree(source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected | {f"usb_acr/config/{name}.yaml" for name in SHIPPED_CONFIGS} <= set(wheel.namelist())
        wheel.extractall(tmp_path, [name for name in wheel.namelist() if not name.startswith("usb_acr/labeling/")])

    (tmp_path / "wandb.py").write_text("def init(): return 'the real module'")
    Image.new("L", (8, 8)).save(tmp_path / "image.png")
    stdout = run_python(WHEEL_SCRIPT, cwd=tmp_path)
    trained, evaluated = re.findall("^Accuracy .*", stdout, re.MULTILINE)
    assert "2 steps" in stdout and trained == evaluated
    assert [row["path"] for row in read_table(tmp_path / "predictions.csv")] == ["image.png"]
    for name in "model.onnx", "model.pth", "saved_models/acr_digits/report.html":
        assert (tmp_path / name).stat().st_size
