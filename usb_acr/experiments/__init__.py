"""`usb-acr compare`: planning a grid of runs, training those that are missing, and tabulating them."""
