"""Pure functions on arrays, and the one table that lists them. No torch and no Ray."""
