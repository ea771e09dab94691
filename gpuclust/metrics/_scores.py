"""Distances between rows, and scores of a clustering."""

from typing import Any

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import check_holdable
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.validation import check_same_columns
from gpuclust._primitives.distances import all_distances
from gpuclust._primitives.metrics import metric_named
from gpuclust.metrics._criteria import calinski_harabasz
from gpuclust.metrics._partition_scores import geometric_scores, silhouette_scores
from gpuclust.metrics._partitions import labelled
from gpuclust.metrics._silhouette import silhouettes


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
        - "gower": the mean, over the columns that both rows have, of a number's difference as a share of its range
          in X (at most 1), or of a category's mismatch. Text, booleans and unordered categoricals are categories.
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
        for rows in (X, Y):
            check_holdable(rows, resolved, "pairwise_distances")
        if reader.metric.precomputed:
            given = (reader.first if Y is None else reader.later)(X, resolved).values
            if Y is not None and given.shape[1] != (n_y := Y.shape[0] if hasattr(Y, "shape") else len(Y)):
                raise ValueError(f"X must have a column for each of the {n_y} rows of Y, got {given.shape[1]}.")
            return to_input_type(given, X)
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
            return to_input_type(all_distances(second, reader.metric, first.points(), scale, dtype).T, X)
        return to_input_type(all_distances(first, reader.metric, second.points(), scale, dtype), X)


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """How much nearer each row is to its own cluster than to the next, from -1 to 1 (Rousseeuw, 1987).

    Takes O(n_samples^2 * n_features) time and O(n_samples) memory. A row alone in its cluster scores 0.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
        Numbers or strings, with from 2 to n_samples - 1 distinct values.
    metric, p, n_jobs, backend
        As for `pairwise_distances`.

    Returns
    -------
    array of shape (n_samples,), float64

    Examples
    --------
    >>> silhouette_samples([[0], [2], [10]], [4, 4, 9]).tolist()
    [0.8, 0.75, 0.0]
    """
    measure = metric_named(metric, p)
    with labelled(X, labels, measure, backend) as (data, labellings):
        parts = list(silhouettes(data, measure, labellings, data.backend.arange(data.n_rows)))
        return to_input_type(data.backend.xp.concat(parts, axis=1)[0, :], X)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> float:
    """The mean of `silhouette_samples`; higher is better.

    With `sample_size`, that many rows are drawn and each is measured against all the rows, in
    O(sample_size * n_samples * n_features) time. The estimate is unbiased, however small a cluster is.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [10], [11]], ["a", "a", "b", "b"]), 6)
    0.899749
    """
    how = "exact" if sample_size is None else check_integer("sample_size", sample_size)
    measure, draws = metric_named(metric, p), Draws(random_state if sample_size else 0)
    with labelled(X, labels, measure, backend) as (data, labellings):
        return float(silhouette_scores(data, measure, labellings, how, draws)["silhouette"][0])


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str | None = None) -> float:
    """The variance between clusters over that within them (Calinski and Harabasz, 1974); higher is better.

    Takes O(n_samples * n_features) time. It is infinite if each cluster is a single point.

    Examples
    --------
    >>> calinski_harabasz_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    200.0
    """
    with labelled(X, labels, metric_named("euclidean"), backend) as partition:
        return calinski_harabasz(partition.data, partition.totals())


def davies_bouldin_score(X: Any, labels: Any, *, backend: str | None = None) -> float:
    """How much each cluster overlaps its likest, on average (Davies and Bouldin, 1979); lower is better.

    Takes O((n_samples + n_clusters^2) * n_features) time. It is infinite if two clusters have the same mean.

    Examples
    --------
    >>> davies_bouldin_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    0.1
    """
    with labelled(X, labels, metric_named("euclidean"), backend) as partition:
        return geometric_scores(*partition, [partition.totals()])["davies_bouldin"][0]
