"""The training loop and its components. They know no method, and nothing of USB. Start with `loop.py`."""
