"""Writing a saved winner in forms that run without kiteray, and checking what was written."""
