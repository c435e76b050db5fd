"""The task in which each image has exactly one class."""
