"""Training many runs, each in a separate process, so that one can fail while the others continue."""

import os
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
import yaml

from usb_acr.console import create_progress_bar, print_notice
from usb_acr.errors import Interrupted, UserError
from usb_acr.plugins import get_plugin_locations
from usb_acr.settings.schema import Settings
from usb_acr.training.hardware import Hardware
from usb_acr.training.run_directory import RunDirectory
from usb_acr.training.signals import StopCondition, handle_signals


class Job(NamedTuple):
    settings: Settings
    process: subprocess.Popen[bytes]
    log: Path


class LocalExecutor:
    """Runs `jobs` concurrently, round-robin on the GPUs: by default one on each GPU, or one on a CPU."""

    def __init__(self, runs: list[Settings], jobs: int) -> None:
        requests = (settings.hardware for settings in runs)
        on_gpus = all(Hardware.from_settings(x).device.type == "cuda" and x.gpu is None for x in requests)
        self.gpu_count = torch.cuda.device_count() if on_gpus else 0
        self.failed: set[Path] = set()
        self.pending = deque(settings for settings in runs if self._check_run(settings))
        self.slot_count = min(jobs or self.gpu_count or 1, len(self.pending))
        self.active: dict[int, Job] = {}  # by slot
        self.steps_done = 0
        skipped = len(runs) - len(self.pending) - len(self.failed)
        print_notice(f"{len(runs)} runs: {skipped} already finished, {len(self.pending)} to train.")

    def run(self, stop: StopCondition) -> set[Path]:
        """Returns the directories of the runs that the time limit left unfinished. A stopped run saves first."""
        total = sum(settings.optim.steps for settings in self.pending)
        with (
            handle_signals(stop.on_signal),
            TemporaryDirectory() as temporary,
            create_progress_bar(total=total, unit="step", disable=not total) as bar,
        ):
            try:
                while (self.pending or self.active) and not stop.get_reason():
                    for slot in range(self.slot_count):
                        if slot not in self.active and self.pending:
                            self.active[slot] = self._start_job(self.pending.popleft(), slot, Path(temporary))
                    time.sleep(1)
                    self._collect_jobs(stop)
                    in_progress = sum(_read_last_step(job.settings) for job in self.active.values())
                    bar.update(self.steps_done + in_progress - bar.n)
            finally:
                for job in self.active.values():
                    job.process.terminate()
                for job in self.active.values():
                    job.process.wait()
        if stop.signal_number:
            print_notice("Stopped. Run the same command to resume.")
            raise Interrupted(stop.signal_number)
        self._collect_jobs(stop, only_finished=True)
        return {settings.run.directory for settings in (*self.pending, *(x.settings for x in self.active.values()))}

    def _check_run(self, settings: Settings) -> bool:
        """Returns whether it needs training. A directory that holds another run is recorded as a failure."""
        try:
            return not RunDirectory(settings.run.directory).read_finished_results(settings)
        except UserError as error:
            self._record_failure(settings, str(error))
            return False

    def _start_job(self, settings: Settings, slot: int, temporary: Path) -> Job:
        config, log = temporary / f"{slot}.yaml", settings.run.directory.with_suffix(".log")
        gpu = {"gpu": slot % self.gpu_count} if self.gpu_count else {}
        config.write_text(yaml.safe_dump(settings.to_dict() | gpu | {"max_minutes": None}))
        log.parent.mkdir(parents=True, exist_ok=True)
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // self.slot_count))}
        with log.open("ab") as output:
            command = [sys.executable, "-m", "usb_acr", "train", "--c", str(config)]
            command += [f"--plugin={plugin}" for plugin in get_plugin_locations()]
            process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | threads)
        return Job(settings, process, log)

    def _collect_jobs(self, stop: StopCondition, only_finished: bool = False) -> None:
        for slot, job in list(self.active.items()):
            status = job.process.poll()
            if (status == 0 if only_finished else status is not None) and not stop.signal_number:
                del self.active[slot]
                self.steps_done += job.settings.optim.steps
                if status:
                    last_line = "".join(job.log.read_text(errors="replace").splitlines()[-1:])
                    self._record_failure(job.settings, f"{last_line} (status {status}; see {job.log})")
                else:  # its plugin may have been edited since this command started
                    self._check_run(job.settings)

    def _record_failure(self, settings: Settings, reason: str) -> None:
        self.failed.add(settings.run.directory)
        print_notice(f"\n{settings.run.save_name} failed: {reason}")


def _read_last_step(settings: Settings) -> int:
    with suppress(OSError, UserError):  # the run's process reports a file that is unreadable or corrupt
        return max((x["step"] for x in RunDirectory(settings.run.directory).read_metrics()), default=0)
    return 0
