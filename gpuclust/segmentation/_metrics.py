"""This module lists the metrics that a table can be clustered or classified with."""

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "gower"]


def library_metric(metric: str) -> str:
    """Name the metric for an estimator. On prepared columns, Gower's distance is proportional to Manhattan's."""
    return "manhattan" if metric == "gower" else metric
