"""Building and training an algorithm as USB's scripts do."""

import pytest
import semilearn
from semilearn.core import AlgorithmBase
from semilearn.imb_algorithms import get_imb_algorithm

LOOPS = {"usb_acr": lambda algorithm: algorithm.train(), "usb": AlgorithmBase.train}
parametrize_loops = pytest.mark.parametrize("train", LOOPS.values(), ids=LOOPS)


def build_usb_args(settings, **overrides):
    """USB's Namespace, with its defaults and two attributes that nothing declares."""
    config = {**settings, "algorithm": "fixmatch", "imb_algorithm": "acr", "distributed": False, "epoch": 3}
    return semilearn.get_config({**config, "num_classes": 10, "remark": object(), "settings": "custom", **overrides})


def build_with_usb(args, tb_log=None, logger=None):
    return get_imb_algorithm(args, semilearn.get_net_builder(args.net, args.net_from_name), tb_log, logger)
