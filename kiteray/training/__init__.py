"""The trainer and its recipes. It needs torch, but no Ray."""
