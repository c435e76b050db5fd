"""The task in which each image has one or more numbers."""
