"""Pixels: decoding image files, resizing them, and keeping them on disk."""
