"""The matrix of distances between two sets of rows."""

from typing import Any

from gpuclust._backend.arrays import Array, is_sparse, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._base.capabilities import backend_for, check_holdable, supports
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.validation import check_same_columns, in_form_of
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._primitives.distances import all_distances
from gpuclust._primitives.metrics import metric_named


@supports(streams=False, sparse=True)
def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Measure the distance from every row of X to every row of Y, by float64 differences.

    It takes O(n_x * n_y * n_features) time. A result that would not fit in the device's memory is refused.

    Sparse input takes "euclidean", "sqeuclidean", "cosine" and "manhattan". A pair of rows then costs about as much as
    the columns that they share, and the result is dense.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_x, n_features)
        The first set of rows.
    Y : array-like or sparse matrix of shape (n_y, n_features), optional
        The second set of rows. The default is X.
    metric : str, default="euclidean"
        The distance to measure:

        - "euclidean" ("l2"), "sqeuclidean", "manhattan" ("l1", "cityblock"), "chebyshev", or "minkowski" with `p`.
        - "cosine" is 1 - cos. A row of zeros is at distance 1 from every other row.
        - "haversine" is the angle between two places on a sphere, each a latitude and a longitude in radians.
        - "mismatch" is how many columns differ, and "hamming" is what share of them do. These two take any categories,
          count all missing values as one more, and split a list of equally long strings into characters.
        - "gower" is the mean, over the columns that both rows have, of a number's difference as a share of its range
          over X and Y, or of a category's mismatch. Text, booleans and unordered categoricals are categories. Ordered
          categoricals and Polars Enums count by rank.
        - "precomputed" returns X, after checking that it could hold distances. Negative rounding errors become zero.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    array of shape (n_x, n_y)
        The distances, with the array type of X. They are float32 if both inputs are numbers that float32 holds
        exactly, and otherwise float64.

    Examples
    --------
    >>> pairwise_distances([[0, 0]], [[3, 4], [1, 1]], "manhattan").tolist()
    [[7.0, 2.0]]
    >>> pairwise_distances(["hello bioz"], ["hallo bios"], "mismatch").tolist()
    [[2.0]]
    """
    reader, resolved = MetricInput(metric_named(metric, p)), backend_for(backend, X)
    resolved = for_sparse_rows(resolved) if is_sparse(Y) else resolved
    with resolved.active():
        for rows in (X, Y):
            reader.check_sparse(rows)
            check_holdable(rows, resolved, "pairwise_distances")
        compute = _given_distances if reader.metric.precomputed else _measured_distances
        return to_input_type(compute(reader, X, Y, resolved), X)


def _given_distances(reader: MetricInput, X: Any, Y: Any, backend: Backend) -> Array:
    given = (reader.first if Y is None else reader.later)(X, backend).values
    if Y is not None and given.shape[1] != (n_y := Y.shape[0] if hasattr(Y, "shape") else len(Y)):
        raise ValueError(f"X must have a column for each of the {n_y} rows of Y, got {given.shape[1]}.")
    return given


def _measured_distances(reader: MetricInput, X: Any, Y: Any, backend: Backend) -> Array:
    left, right = [reader.first(X, backend)] * 2 if Y is None else reader.both(X, Y, backend)
    if left.values.shape[1] != right.values.shape[1]:
        raise ValueError(f"X has {left.values.shape[1]} columns, but Y has {right.values.shape[1]}.")
    check_same_columns(X, Y, "Y")
    left, right = in_form_of(right.values, left, backend), in_form_of(left.values, right, backend)
    metric, dtype = reader.metric, reader.distance_dtype(backend.xp, left.values, right.values)
    magnitude = max(left.magnitude, right.magnitude)
    first, scale = for_metric(backend, metric, left.values, magnitude)
    second = first if Y is None or Y is X else for_metric(backend, metric, right.values, magnitude)[0]
    # One side is converted to float64 whole, so it should not be much the larger.
    if second.n_rows > 4 * first.n_rows:
        return all_distances(second, metric, first.points(), scale, dtype, first).T
    return all_distances(first, metric, second.points(), scale, dtype, second)
