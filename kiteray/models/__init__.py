"""Names, zoos, loaders, twins and the optimised forward pass. No Ray; `names`, `zoos` and `info` need no torch."""
