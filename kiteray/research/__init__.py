"""The papers' own experiments: layers, embed, thresholds and evaluate."""
