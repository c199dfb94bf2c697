"""The messages for invalid keys, values and combinations."""

import pytest

from tests.settings.support import resolve_text
from usb_acr import UserError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nacr_tau_mx: 2", "line 2: acr_tau_mx is not a setting. Did you mean acr_tau_max"),
        ("abc_tau_max: 2", "Did you mean acr_tau_max"),
        ("batch_size: 1000000000", "line 1: batch_size is 1,000,000,000, and the limit is 16,384"),
        ("lr: 0,03", "line 1: lr cannot be '0,03'"),
        ("lr: nan", "finite"),
        ("p_cutoff: 95", "less than or equal to 1"),
        ("batch_size: 6.5", "batch_size cannot be"),
        ("save_name: ''", "save_name cannot be"),
        ("ulb_imb_ratio: 0.01", "write it negative"),
        ("ulb_profile: reverse", "'reversed'"),
        ("algorithm: remixmatch", "it should be 'fixmatch'"),
        ("algorithm: flexmatch\nimb_algorithm: abc", "abc builds on fixmatch"),
        ("algorithm: freematch\nimb_algorithm: acr\ncompile: true", "freematch cannot be compiled"),
        ("num_train_iter: 200\nacr_warmup_steps: 3000", "would never start"),
        ("plugin: extension.py", "plugin is not a setting"),
        ("imb_algorithm: arc", "Did you mean a"),
        ("dataset: ag_news", "text data"),
        ("dataset: esc50", "audio data"),
        ("dataset: CIFAR-10", "Did you mean cifar10"),
        ("net: wrn28_2", "Did you mean wrn_28_2"),
        ("num_classes: 7", "cifar10 has 10 classes"),
        ("dataset: svhn\nfeed: device", "Set feed to usb"),
        ("net: vit_base_patch16_96\nimg_size: 32", "96 px"),
    ],
)
def test_invalid_setting_is_rejected(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        resolve_text(tmp_path, content)
