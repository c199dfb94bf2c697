"""What the command changes in its process."""

from unittest.mock import patch

import usb_acr
from tests.cli.support import run_command


def test_only_the_command_configures_the_allocator(tiny, image_files, tmp_path):
    with patch("usb_acr.training.allocator.keep_freed_memory") as configure:
        run = usb_acr.train(tiny, num_train_iter=1)
        usb_acr.load(run).predict(image_files)
        configure.assert_not_called()
        run_command("predict", run.path, image_files[0], "--out", tmp_path / "predictions.csv")
        configure.assert_called_once()
