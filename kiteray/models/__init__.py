"""Names, zoos, loaders, twins and the tuned forward pass. No Ray; `names`, `zoos` and `card` need no torch."""
