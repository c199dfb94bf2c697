"""`python -m usb_acr` is `usb-acr`."""

from usb_acr.cli.entry import main

if __name__ == "__main__":
    main()
