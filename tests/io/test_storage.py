"""Allocating large arrays."""

import numpy as np
import pytest

from usb_acr import UserError
from usb_acr.io.storage import ArrayAllocator


def test_array_larger_than_free_disk_space_is_rejected(tmp_path):
    with pytest.raises(UserError, match="Free some disk space"):
        ArrayAllocator(1, tmp_path).allocate((10**16,), np.uint8)
