"""Holds only the entry point that released versions name in the jobs that they submit."""
