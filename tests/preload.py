"""What the fork server of `support.start_process` imports."""

from usb_acr.usb.startup import import_semilearn

import_semilearn()
