"""The task in which each pixel has a class. Only its head needs torch."""
