"""This module lists the metrics that a table can be clustered or classified with."""

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "gower"]


def library_metric(metric: str) -> str:
    """On prepared columns, Gower's distance is Manhattan's over their number."""
    return "manhattan" if metric == "gower" else metric
