"""Files: finding and decoding images, the feature cache, CSV output and atomic writes."""
