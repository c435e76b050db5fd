"""The task in which each image has any number of tags."""
