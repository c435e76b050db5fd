"""Limits on input, each above what real data sets hold."""

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1 << 30
MAX_CLASSES = 25_000
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_EXPANDED_BYTES = 1 << 40
MAX_EXPANSION = 200
"""How many times its own size an archive may hold, once that is more than one file may."""
