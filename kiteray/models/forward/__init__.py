"""The forward pass: its speed, its cost, and the outputs that can be read from it."""
