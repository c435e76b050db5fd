"""Rankings that are submitted to a cluster as Ray jobs."""
