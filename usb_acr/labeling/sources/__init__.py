"""From a data directory, or from images provided in Python, to an `ImageCollection`. Nothing is decoded."""
