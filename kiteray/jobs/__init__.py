"""Rankings and selections that are submitted to a cluster as Ray jobs."""
