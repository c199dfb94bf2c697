"""CoSSL, which has additional data loaders, an additional optimizer and a warm-up."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

from semilearn.imb_algorithms.cossl import cossl

from usb_acr.errors import UserError
from usb_acr.training.checkpoint import Checkpoint
from usb_acr.training.optimizer import load_optimizer_state
from usb_acr.usb.baselines.base import BaselineMixin
from usb_acr.usb.hooks import remove_hooks
from usb_acr.usb.workarounds import seed_everything


class CoSSL(BaselineMixin, cossl.CoSSL):
    head, head_output = "teacher_classifier", "logits_tfe"
    state_paths = ("mixup_prob",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Its update hook needs CUDA. `begin_epoch` and `_step_teacher` do what that adds to the stock hook.
        remove_hooks(self, lambda hook: isinstance(hook, cossl.CoSSLParamUpdateHook))
        self.optimizer.register_step_post_hook(self._step_teacher)

    @property
    def scored_output(self) -> str:  # type: ignore[override]
        return self.head_output if self.epoch >= self.warm_epoch else "logits"

    def set_data_loader(self) -> dict[str, Any]:
        loaders = super().set_data_loader() or {}
        self._check_sizes(self.source.info.labeled_counts, len(self.source.info.is_unlabeled))
        return cossl.CoSSL.set_data_loader(self) | loaders

    def begin_epoch(self, steps: range) -> None:
        seed_everything((self.args.seed + self.it) % 2**32)  # for its additional loaders
        if self.epoch == self.warm_epoch and not hasattr(self, "mixup_prob"):
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                cossl.CoSSLParamUpdateHook().before_train_epoch(self)
            self.mixup_prob: list[float] = [float(value) for value in self.mixup_prob]

    def get_save_dict(self) -> Checkpoint:
        return super().get_save_dict() | {"tfe_optimizer": self.tfe_optimizer.state_dict()}

    def restore_state(self, saved: Checkpoint) -> None:
        super().restore_state(saved)
        load_optimizer_state(self.tfe_optimizer, saved["tfe_optimizer"])

    def _step_teacher(self, optimizer: Any, *_: Any) -> None:
        """In fp16 this is also called after a step that overflowed, whose gradients are still scaled up."""
        if self.epoch >= self.warm_epoch and not getattr(optimizer, "found_inf", False):
            self.tfe_optimizer.step()

    def _check_sizes(self, counts: list[int], unlabeled: int) -> None:
        """Each of these would crash it at its warm epoch, late in the run."""
        args, labeled, warm_size = self.args, sum(counts), self.args.cossl_tfe_warm_bs
        if min(counts) == max(counts):
            raise UserError("cossl needs classes with unequal numbers of labels. Choose another method.")
        if labeled < max(args.batch_size, warm_size) or unlabeled < args.batch_size * args.cossl_tfe_u_ratio:
            raise UserError("cossl needs a whole batch of images. Lower batch_size and cossl_tfe_warm_bs.")
        if 1 in (labeled % warm_size, unlabeled % warm_size, labeled % 100):
            raise UserError(
                f"cossl cannot take a last batch of one, and cuts {labeled} labeled images into batches of "
                f"100, and those and {unlabeled} more by cossl_tfe_warm_bs. Change that, or the images."
            )
