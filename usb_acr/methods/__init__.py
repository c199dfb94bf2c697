"""The methods that need only torch. Each is a `training.method.Method`, with an entry in `registry.py`."""
