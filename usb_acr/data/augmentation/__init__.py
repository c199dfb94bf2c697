"""Batched augmentation of constant shape, which runs on the training device. Start with `augmenter.py`."""
