"""Accuracy and speed on real custom datasets, against scikit-learn baselines. docs/results.md has the results."""
