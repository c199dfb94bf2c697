"""ACR with label smoothing in the standard head's labeled loss.

usb-acr compare --c acr_digits --plugin examples/smooth_acr.py --methods acr,smooth_acr --smoothing 0.2
"""

import usb_acr  # noqa: F401 (it registers acr, and must precede semilearn for USB's main branch to import)

# isort: split
from semilearn.algorithms.utils import SSL_Argument
from semilearn.core.utils import IMB_ALGORITHMS
from torch.nn.functional import cross_entropy


@IMB_ALGORITHMS.register("smooth_acr")
class SmoothACR(IMB_ALGORITHMS["acr"]):
    def train_step(self, **batch):
        out_dict, log_dict = super().train_step(**batch)
        logits = out_dict["logits_standard"]["x_lb"]
        smoothed_loss = cross_entropy(logits, batch["y_lb"], label_smoothing=self.args.smoothing)
        out_dict["loss"] += smoothed_loss - out_dict["terms"].labeled
        log_dict["train/sup_loss"] = smoothed_loss
        return out_dict, log_dict

    @staticmethod
    def get_argument():
        return [SSL_Argument("--smoothing", float, 0.1)]
