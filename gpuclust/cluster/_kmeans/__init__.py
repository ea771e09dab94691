"""k-means: the estimators, Lloyd's iteration, seeding, mini-batches and the default search."""
