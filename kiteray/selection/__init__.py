"""Choosing among models: the loop over stages, scoring, fine-tuning, ordering and the recommendation."""
