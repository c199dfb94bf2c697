"""Selecting the images that a user should annotate or check, and presenting them."""
