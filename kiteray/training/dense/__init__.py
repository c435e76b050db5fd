"""Heads on feature maps, for masks and for boxes."""
