"""Label sheets: reading their formats, and working out what their columns hold."""
