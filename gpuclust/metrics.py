"""Distances between rows."""

from typing import Any

from gpuclust._backend.arrays import Array, like
from gpuclust._backend.selection import resolve_backend
from gpuclust._estimators.arrays import check_same_columns
from gpuclust._estimators.geometry import for_metric
from gpuclust._estimators.references import MetricInput
from gpuclust._primitives.distances import all_distances
from gpuclust._primitives.metrics import Precomputed, metric_named

__all__ = ["pairwise_distances"]


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Measure every row of X against every row of Y, by float64 differences.

    Takes O(n_x * n_y * n_features) time. A result larger than the device's memory is refused.

    Parameters
    ----------
    X : array of shape (n_x, n_features)
    Y : array of shape (n_y, n_features), optional
        The default is X.
    metric : str, default="euclidean"
        - "euclidean" ("l2"), "sqeuclidean", "manhattan" ("l1", "cityblock"), "chebyshev", and "minkowski" with `p`.
        - "cosine": 1 - cos. A row of zeros has no direction and is refused.
        - "mismatch": how many columns differ; "hamming": what share of them. These two take any categories, count
          all missing values as one more, and split a list of equally long strings into characters.
        - "precomputed": X is returned, after checking that it could hold distances.
    p : float, default=2
        For "minkowski": at least 1, and possibly infinite.
    n_jobs : optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"}, optional

    Returns
    -------
    array of shape (n_x, n_y)
        With the array type of X. It is float32 if both inputs are numbers that float32 holds exactly, else float64.

    Examples
    --------
    >>> pairwise_distances([[0, 0]], [[3, 4], [1, 1]], "manhattan").tolist()
    [[7.0, 2.0]]
    >>> pairwise_distances(["hello bioz"], ["hallo bios"], "mismatch").tolist()
    [[2.0]]
    """
    reader, resolved = MetricInput(metric_named(metric, p)), resolve_backend(backend, X)
    xp = resolved.xp
    with resolved.active():
        if isinstance(reader.metric, Precomputed):
            given = (reader.first if Y is None else reader.later)(X, resolved).values
            if Y is not None and given.shape[1] != (n_y := Y.shape[0] if hasattr(Y, "shape") else len(Y)):
                raise ValueError(f"X must have a column for each of the {n_y} rows of Y, got {given.shape[1]}.")
            return like(given, X)
        left = reader.first(X, resolved)
        right = left if Y is None else reader.later(Y, resolved, "Y")
        if left.values.shape[1] != right.values.shape[1]:
            raise ValueError(f"X has {left.values.shape[1]} columns, but Y has {right.values.shape[1]}.")
        check_same_columns(X, Y, "Y")
        dtype = xp.float64 if reader.metric.on_categories else xp.result_type(left.values, right.values)
        magnitude = max(left.magnitude, right.magnitude)
        first, scale = for_metric(resolved, reader.metric, left.values, magnitude, "X")
        second = first if Y is None else for_metric(resolved, reader.metric, right.values, magnitude, "Y")[0]
        # One side is converted to float64 whole, so it should not be much the larger.
        if second.n_rows > 4 * first.n_rows:
            return like(all_distances(second, reader.metric, first.points(), scale, dtype).T, X)
        return like(all_distances(first, reader.metric, second.points(), scale, dtype), X)
