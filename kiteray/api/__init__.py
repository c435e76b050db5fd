"""The public functions, one short module each."""
