"""Which models there are: their names, the zoos and the licences. It needs no torch."""
