"""From files to batches: dataset readers, long-tailed splits, samplers, data loaders and augmentation."""
