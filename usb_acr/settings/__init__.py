"""The settings schema, and its resolution from config files, flags and USB's keys. Start with `resolve.py`."""
