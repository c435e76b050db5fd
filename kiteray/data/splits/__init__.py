"""Parting a target into training, validation and test images, with no group in two of them."""
