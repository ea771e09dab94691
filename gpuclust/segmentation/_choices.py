"""This module lists the methods, metrics and scales that a table can be clustered or classified with."""

METHODS = ["auto", "kmeans", "gmm", "kmedoids", "agnes", "diana", "hdbscan", "dbscan"]
METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "gower", "haversine"]
SCALES = ["standard", "minmax", "none"]


def library_metric(metric: str) -> str:
    """Name the metric for an estimator. On prepared columns, Gower's distance is proportional to Manhattan's."""
    return "manhattan" if metric == "gower" else metric
