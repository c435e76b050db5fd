"""The task in which each image has boxes. Only its head needs torch."""
