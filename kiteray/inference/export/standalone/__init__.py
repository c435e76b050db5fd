"""How each form of export is loaded. No module here imports kiteray, so one can be copied into a folder as `load.py`.

Each has `load(path)`, which returns a function from a PIL image to a tensor, and one from a batch of those to outputs.
The check of an export runs them.
"""
