"""Ray: starting it, the pool of extractors, and the tasks that decode and score."""
