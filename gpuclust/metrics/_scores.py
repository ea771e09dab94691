"""The public scores of a clustering."""

from typing import Any

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer
from gpuclust._base.capabilities import supports
from gpuclust._primitives.metrics import metric_named
from gpuclust.metrics._criteria import calinski_harabasz
from gpuclust.metrics._partition_scores import partition_scores, totals_on_host
from gpuclust.metrics._partitions import labelled_data
from gpuclust.metrics._silhouette import silhouettes


@supports(streams=True, sparse=True)
def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Compute how much nearer each row is to its own cluster than to the next nearest cluster.

    It takes O(n_samples^2 * n_features) time and O(n_samples) memory. For sparse X, a pair of rows costs about as much
    as the columns that they share, and memory is linear in the non-zeros.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as numbers or strings. There must be from 2 to n_samples - 1 distinct labels.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    array of shape (n_samples,), float64
        Each row's silhouette, from -1 to 1. A row that is alone in its cluster scores 0.

    References
    ----------
    Rousseeuw (1987), Silhouettes: a graphical aid to the interpretation and validation of cluster analysis.

    Examples
    --------
    >>> silhouette_samples([[0], [2], [10]], [4, 4, 9]).tolist()
    [0.8, 0.75, 0.0]
    """
    measure = metric_named(metric, p)
    with labelled_data(X, labels, measure, backend) as (data, labellings):
        parts = list(silhouettes(data, measure, labellings, data.backend.arange(data.n_rows)))
        return to_input_type(data.backend.xp.concat(parts, axis=1)[0, :], X)


@supports(streams=True, sparse=True)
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
    """Compute the mean silhouette of the rows, for which higher is better.

    It takes O(n_samples^2 * n_features) time, or O(sample_size * n_samples * n_features) with a sample. For sparse
    X, a pair of rows costs about as much as the columns that they share.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as numbers or strings. There must be from 2 to n_samples - 1 distinct labels.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    sample_size : int, optional
        Draw this many rows, and measure each against all the rows. The estimate is unbiased, however small a cluster
        is. The default uses every row.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the random draws. One seed gives one result.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    float
        The mean of `silhouette_samples`, from -1 to 1.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [10], [11]], ["a", "a", "b", "b"]), 6)
    0.899749
    """
    how = "exact" if sample_size is None else check_integer("sample_size", sample_size)
    measure, draws = metric_named(metric, p), Draws(random_state if sample_size else 0)
    with labelled_data(X, labels, measure, backend) as (data, labellings):
        return float(partition_scores(data, measure, labellings, None, how, draws)["silhouette"][0])


@supports(streams=True, sparse=True)
def calinski_harabasz_score(X: Any, labels: Any, *, backend: str | None = None) -> float:
    """Compute the ratio of the variance between clusters to that within them, for which higher is better.

    It takes O(n_samples * n_features) time, or for sparse X about as long as reading its non-zeros.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as numbers or strings. There must be from 2 to n_samples - 1 distinct labels.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    float
        The Calinski-Harabasz index. It is infinite if each cluster is a single point.

    References
    ----------
    Calinski and Harabasz (1974), A dendrite method for cluster analysis.

    Examples
    --------
    >>> calinski_harabasz_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    200.0
    """
    with labelled_data(X, labels, metric_named("euclidean"), backend) as partition:
        return calinski_harabasz(partition.data, partition.totals())


@supports(streams=True, sparse=True)
def davies_bouldin_score(X: Any, labels: Any, *, backend: str | None = None) -> float:
    """Compute the Davies-Bouldin index: each cluster's similarity to its most similar cluster, averaged.

    The similarity of two clusters is the sum of their radii over the distance between their means, so lower is better.
    It takes O((n_samples + n_clusters^2) * n_features) time. For sparse X, only the non-zeros of the rows and of the
    means count.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as numbers or strings. There must be from 2 to n_samples - 1 distinct labels.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    float
        The index. It is infinite if two clusters have the same mean.

    References
    ----------
    Davies and Bouldin (1979), A cluster separation measure.

    Examples
    --------
    >>> davies_bouldin_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    0.1
    """
    measure = metric_named("euclidean")
    with labelled_data(X, labels, measure, backend) as partition:
        data, totals = partition.data, totals_on_host(partition.data, [partition.totals()])
        return float(partition_scores(data, measure, partition.labellings, totals, None, Draws(0))["davies_bouldin"][0])
