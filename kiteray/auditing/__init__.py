"""Finding near-copies, clusters, doubtful labels and outliers, from arrays alone."""
