"""ACR as USB sees it. The step itself is in `usb_acr.methods.acr`, which needs no USB."""

from argparse import Namespace
from typing import Any

import semilearn.nets
from semilearn.algorithms.utils import SSL_Argument, str2bool
from semilearn.core import ImbAlgorithmBase
from semilearn.core.utils import ALGORITHMS, IMB_ALGORITHMS
from torch import Tensor, nn

from usb_acr.methods.acr.settings import ACRSettings
from usb_acr.methods.registry import get_method_class
from usb_acr.nets.convnets import NET_CLASSES
from usb_acr.settings.registry import get_all_keys
from usb_acr.training.checkpoint import Checkpoint
from usb_acr.usb.mixin import AlgorithmMixin
from usb_acr.usb.thresholds import build_thresholds

vars(semilearn.nets).update(NET_CLASSES)  # where `get_net_builder` looks


@IMB_ALGORITHMS.register("acr")
class ACR(AlgorithmMixin, ImbAlgorithmBase):
    """Adaptive Consistency Regularizer (Wei and Gan, CVPR 2023). To change it, see docs/extending.md.

    Args:
        args: The settings, as `usb_acr.get_config` or USB's parser gives them. It works on a validated copy.
        net_builder: From `num_classes`, `pretrained` and `pretrained_path` to a net with USB's interface.
        tb_log: USB's `TBLog`, or None.
        logger: A `logging.Logger` that replaces log.txt, or None.

    Raises:
        UserError: A setting or the data is invalid.

    Example:
        >>> args = usb_acr.get_config("acr_digits")
        >>> IMB_ALGORITHMS["acr"](args, get_net_builder(args.net, from_name=False)).train()
    """

    default_name = "acr"

    def __new__(cls, args: Namespace | None = None, *_: Any, **__: Any) -> Any:
        """Constructed directly, it inherits its base algorithm as it does in `get_imb_algorithm`."""
        name = getattr(args, "algorithm", None)
        if name in ALGORITHMS and not issubclass(cls, ALGORITHMS[name]):
            cls = type(cls.__name__, (cls, ALGORITHMS[name]), {})
        return super().__new__(cls)

    def add_heads(self, net: nn.Module) -> nn.Module:
        return get_method_class(self.settings).build_model(net, self.settings, self.num_classes)

    def use_data(self) -> None:
        super().use_data()
        self.acr = self.method = get_method_class(self.settings)(self.model, self.settings, self.source.info, self.gpu)
        self.amp_cm = self.hardware.autocast

    def train_step(
        self, x_lb: Tensor, y_lb: Tensor, idx_ulb: Tensor, x_ulb_w: Tensor, x_ulb_s_0: Tensor, x_ulb_s_1: Tensor
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns USB's `(out_dict, log_dict)`, whose values stay on the device.

        Args:
            x_lb: Weak views of the labeled images, [B, 3, H, W].
            y_lb: Their labels, [B].
            idx_ulb: The indices of the unlabeled images in the unlabeled set, [U].
            x_ulb_w: Their weak views, [U, 3, H, W].
            x_ulb_s_0: Their first strong views, likewise.
            x_ulb_s_1: Their second strong views.
        """
        criterion = self.acr.criterion  # subclasses and hooks may change these two at any step
        criterion.threshold, criterion.consistency_weight = getattr(self, "p_cutoff", 1), self.lambda_u
        views = {"x_lb": x_lb, "x_ulb_w": x_ulb_w, "x_ulb_s_0": x_ulb_s_0, "x_ulb_s_1": x_ulb_s_1}
        batch, forward = {**views, "y_lb": y_lb, "idx_ulb": idx_ulb}, self.amp_cm()(self.model.__call__)
        if self.settings.net.uses_label_propagation:
            step = self.acr.step(forward, self.batch_indices | batch, with_all_views=True)
        else:
            step = self.acr.step(forward, batch, build_thresholds(self, idx_ulb))
        outputs = {
            name: {"x_lb": labeled.float(), "x_ulb_w": weak.float(), "x_ulb_s": list(strong.float())}
            for name, (labeled, weak, strong) in step.details["outputs"].items()
        }
        outputs |= {"loss": step.loss.clone(), "terms": step.details["terms"], "pseudo_labels": step.pseudo_labels}
        return self.process_out_dict(**outputs), self.process_log_dict(step.metrics, total_loss=step.loss)

    def get_linear_heads(self, model: Any) -> dict[str, nn.Module | None]:
        is_stock = type(model).__module__.startswith("usb_acr.methods.") and model.backbone is self.net
        return model.get_linear_heads() if is_stock else {}

    def get_save_dict(self) -> Checkpoint:
        return super().get_save_dict() | self.acr.state_dict()

    def restore_state(self, saved: Checkpoint) -> None:
        super().restore_state(saved)
        self.acr.load_state_dict(saved)

    @staticmethod
    def get_argument() -> list[SSL_Argument]:
        """This package's settings, for USB's parsers, which add these to theirs and the base algorithm's."""
        shared = "ulb_profile", "feed", "augment", "device", "precision", "horizontal_flip"
        fields = {key: x.field for key, x in get_all_keys().items() if x.section is ACRSettings or key in shared}
        return [
            SSL_Argument(f"--{key}", str2bool if field.annotation is bool else str, field.default, field.description)
            for key, field in fields.items()
        ]
