"""Nets with the interface of USB's: `forward` gives `logits` and `feat`, and `num_features` is set."""
