"""Weights: finding their files, reading them safely, and putting them into a network."""
