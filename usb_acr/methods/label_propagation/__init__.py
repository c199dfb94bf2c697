"""Label propagation on pretrained features, which `acr_estimator: graph` selects. Start with `method.py`."""
