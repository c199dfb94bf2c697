"""Allocating large arrays: in memory up to a limit, and beyond it in a memory-mapped file."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from usb_acr.errors import UserError
from usb_acr.settings.schema import Settings


@dataclass(frozen=True)
class ArrayAllocator:
    max_memory_gb: float
    directory: Path

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.data.max_memory_gb, Path(settings.run.save_dir))

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """The file is anonymous, so the system reclaims it however the process ends."""
        gigabytes = math.prod(shape) * np.dtype(dtype).itemsize / 1e9
        if gigabytes <= self.max_memory_gb:
            return np.empty(shape, dtype)
        directory = next(path for path in (self.directory, *self.directory.absolute().parents) if path.is_dir())
        if gigabytes > (free := shutil.disk_usage(directory).free / 1e9):
            raise UserError(
                f"The data needs {gigabytes:.1f} GB, which is over max_memory_gb, and {directory} has "
                f"{free:.1f} GB free. Free some disk space, raise max_memory_gb, or lower img_size."
            )
        with TemporaryFile(dir=directory) as file:
            return np.memmap(file, dtype, "w+", shape=shape)
