"""One module for each benchmark dataset that this package reads. `data/registry.py` lists them."""
