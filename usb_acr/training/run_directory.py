"""The files of one run, and the rules that protect them."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from usb_acr.console import print_notice
from usb_acr.errors import RunMismatchError, UserError
from usb_acr.io.atomic import translate_write_errors, write_atomic
from usb_acr.migration import migrate_config, migrate_results
from usb_acr.settings.config_files import RUN_CONFIG_HEADER
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import IN_MEMORY_DATASET
from usb_acr.training.checkpoint import load_checkpoint
from usb_acr.training.distributed import run_on_rank_zero
from usb_acr.training.provenance import list_changed_plugins


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path, self.lock_file = path, path / ".lock"
        self.latest_checkpoint, self.best_checkpoint = path / "latest_model.pth", path / "model_best.pth"
        self.config_file, self.metrics_file = path / "config.yaml", path / "metrics.jsonl"
        self.results_file, self.report_file = path / "results.json", path / "report.html"

    def has_run(self) -> bool:
        """Whether this package wrote the directory's config.yaml."""
        return self.config_file.is_file() and self.config_file.read_bytes().startswith(RUN_CONFIG_HEADER)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Creates the directory and excludes other runs. The system releases the lock if the process dies."""
        with ExitStack() as stack:
            run_on_rank_zero(lambda: self._acquire_lock(stack))
            yield

    def read_finished_results(self, settings: Settings) -> dict[str, Any] | None:
        """Rejects a directory that this run cannot use, before any slow work. It writes nothing."""
        if self.lock_file.exists():
            with ExitStack() as stack:
                self._acquire_lock(stack)
        self.find_checkpoint(settings)
        if not (results := self.read_results()) or not settings.data.is_custom:
            return results
        if reason := load_checkpoint(self.latest_checkpoint).get("resume_error"):
            print_notice(f"The images are not compared with those of {self.path}: {reason}.")
            return results
        return None  # custom images may have changed since the run finished, and only reading them can tell

    def find_checkpoint(self, settings: Settings) -> Path | None:
        """The checkpoint that a run with these settings resumes from, or None for a new run."""
        # model_best.pth is saved first, so a run that was killed during its first save has only that.
        path = next((path for path in (self.latest_checkpoint, self.best_checkpoint) if path.exists()), None)
        hint = "Choose another save_name, which preserves it."
        if self.results_file.exists() and path != self.latest_checkpoint:
            raise UserError(f"{self.path} holds the results of a run whose latest_model.pth is missing. {hint}")
        if path is None and (self.config_file.exists() or self.metrics_file.exists()) and not self.has_run():
            raise UserError(f"{self.path} holds a config.yaml or metrics.jsonl that usb_acr did not write. {hint}")
        if path is None and settings.run.load_path is None:
            return None
        saved = load_checkpoint(path := path or Path(str(settings.run.load_path)))
        if (reason := saved.get("resume_error")) and not self.results_file.exists():
            raise RunMismatchError(
                f"{path} cannot be resumed: {reason}. It still predicts, but must be retrained: choose another "
                f"save_name or, for a data directory, run `usb-acr retrain {shlex.quote(str(path.parent))}`."
            )
        restart = "choose another save_name" if path.parent == self.path else "leave load_path out"
        if changes := "; ".join(settings.describe_changes(saved["settings"])):
            raise RunMismatchError(
                f"{path} belongs to a run with other settings: {changes}. For a new run, {restart}. "
                f"To resume it, {RunDirectory(path.parent)._describe_resumption()}"
            )
        if plugins := ", ".join(list_changed_plugins(saved["plugins"], settings)):
            raise RunMismatchError(
                f"{path} belongs to a run with other plugin code: {plugins}. For a new run, {restart}, or move "
                f"{path.parent} away. To resume it, give --plugin the code that it started with."
            )
        return path

    def initialize(self, settings: Settings, step: int) -> None:
        """Writes the settings, and drops the metrics of the steps after `step`, which will be run again."""
        lines = [json.dumps(record) + "\n" for record in self.read_metrics() if record["step"] <= step]
        config = yaml.safe_dump(settings.to_dict(), sort_keys=False)
        write_atomic(self.config_file, RUN_CONFIG_HEADER + config.encode())
        write_atomic(self.metrics_file, "".join(lines).encode())

    def read_config(self) -> dict[str, Any]:
        try:
            return migrate_config(dict(yaml.safe_load(self.config_file.read_bytes())))
        except (yaml.YAMLError, TypeError, ValueError):
            raise UserError(f"{self.config_file} is corrupt. Restore it, or leave this run out.") from None

    def read_metrics(self) -> list[dict[str, Any]]:
        # What follows the last newline is empty, or a line that a kill truncated.
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        try:
            return [record for record in map(json.loads, lines) if record["step"] > 0]
        except (ValueError, KeyError, TypeError):
            raise _create_corruption_error(self.metrics_file) from None

    def append_metrics(self, record: dict[str, float], sync: bool) -> None:
        with translate_write_errors(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, default=float) + "\n")
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def write_results(self, results: dict[str, Any]) -> None:
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
        write_atomic(self.results_file, f"{{\n{lines}\n}}\n".encode())

    def read_results(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return migrate_results(results) if (results := read_json(self.results_file)) else None

    def _describe_resumption(self) -> str:
        if not self.has_run():
            return "restore those settings."
        stored, command = self.read_config(), ["usb-acr", "train", "--c", str(self.config_file)]
        if stored["dataset"] == IN_MEMORY_DATASET:
            return f"use the same images, with {self.config_file} as the config."
        if Path(stored["save_dir"], stored["save_name"]).resolve() != self.path.resolve():
            command += ["--save_dir", str(self.path.parent), "--save_name", self.path.name]
        return f"keep any --plugin, and use its config.yaml: {shlex.join(command)}"

    def _acquire_lock(self, stack: ExitStack) -> None:
        with translate_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(self.lock_file, timeout=0))
            except Timeout:
                hint = "Wait for it, or choose another save_name."
                raise UserError(f"Another process is training in {self.path}. {hint}") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except ValueError:
        raise _create_corruption_error(path) from None


def _create_corruption_error(path: Path) -> UserError:
    return UserError(f"{path} is corrupt. Move it away, and run the command again.")
