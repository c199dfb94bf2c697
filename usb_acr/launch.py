"""From resolved settings to a finished run, in one process or several."""

from functools import partial

import torch

from usb_acr import plugins
from usb_acr.builder import ArraySource, DatasetReader, build_run
from usb_acr.errors import translate_memory_errors
from usb_acr.report.summary import print_finished
from usb_acr.settings.registry import METHODS
from usb_acr.settings.schema import Settings
from usb_acr.training import distributed
from usb_acr.training.hardware import Hardware
from usb_acr.training.launcher import spawn_processes
from usb_acr.training.run_directory import RunDirectory
from usb_acr.usb.startup import import_semilearn


@translate_memory_errors()
def launch_run(settings: Settings, read: DatasetReader | None = None) -> None:
    requested = settings.hardware
    is_cuda = Hardware.from_settings(requested).device.type == "cuda"
    uses_all_gpus = requested.multiprocessing_distributed and is_cuda and requested.gpu is None
    process_count = torch.cuda.device_count() if uses_all_gpus else 1
    if process_count * requested.world_size > 1 and distributed.get_local_rank() is None:
        spawn_processes(partial(run_worker, settings, read, plugins.get_plugin_locations()), process_count, requested)
    else:
        run_worker(settings, read, [])


def run_worker(
    settings: Settings, read: DatasetReader | None, plugin_names: list[str], init_method: str = "env://"
) -> None:
    """This process's part of the run. Building it validates the data, before anything is written."""
    plugins.load_plugins(plugin_names)
    (hardware := Hardware.from_settings(settings.hardware)).activate()
    directory = RunDirectory(settings.run.directory)
    needs_usb_class = not METHODS[settings.method.name].build or settings.method.algorithm != "fixmatch"
    with distributed.join_process_group(hardware.device, init_method):
        if results := distributed.run_on_rank_zero(lambda: directory.read_finished_results(settings)):
            if distributed.get_rank() == 0:
                print_finished(results, directory.path)
        elif not needs_usb_class and settings.views.feed == "device":
            build_run(settings, partial(ArraySource, read=read)).fit()
        else:
            import_semilearn()
            from usb_acr.usb import datasets, factory

            if needs_usb_class:
                factory.train_algorithm(settings, read)
            else:
                build_run(settings, partial(datasets.load_datasets, read=read)).fit()
