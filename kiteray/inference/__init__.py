"""Using a saved winner: predicting with it, writing the predictions, and exporting it."""
