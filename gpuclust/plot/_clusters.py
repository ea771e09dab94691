"""Plots of rows and their clusters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import check_holdable
from gpuclust._base.validation import as_matrix, column_labels
from gpuclust._primitives.metrics import metric_named
from gpuclust.decomposition._pca import PCA
from gpuclust.metrics._partition_scores import sampled_rows
from gpuclust.metrics._partitions import label_codes, labelled_data
from gpuclust.metrics._silhouette import silhouettes
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.plot import _artists
from gpuclust.plot._canvas import axes, plain


def clusters(X: Any, labels: Any, centers: Any = None, *, ax: Any = None) -> Any:
    """Draw the rows, coloured by cluster, and any centres.

    With more than two columns, the rows are shown on their first two principal components, at the cost of `PCA`. Beyond
    20,000 rows an even sample is drawn, which keeps every small cluster and the farthest rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as numbers or strings. Rows labelled -1 or "noise" are drawn in pale grey.
    centers : array-like of shape (n_clusters, n_features), optional
        Points to mark with crosses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> clusters([[0, 0], [1, 0], [9, 9]], [0, 0, 1]).get_xlabel()
    'column 0'
    """
    view = _view(X)
    names, codes = label_codes(labels, len(view.plane))
    if centers is not None:
        centers = as_matrix(centers, resolve_backend("numpy", None), "centers").values
        if centers.shape[1] != len(view.basis):
            raise ValueError(f"centers has {centers.shape[1]} columns, but X has {len(view.basis)}.")
    ax = view.axes(ax)
    _artists.points(ax, view.plane, names, codes)
    if centers is not None:
        _artists.centers(ax, (centers - view.origin) @ view.basis)
    return ax


def mixture(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the rows as `clusters` does, with each component's ellipses at 1 and 2 standard deviations.

    Parameters
    ----------
    model : GaussianMixture
        A fitted mixture, whose predictions colour the rows.
    X : array-like of shape (n_samples, n_features)
        The rows to draw.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import GaussianMixture
    >>> X = [[0, 0], [1, 0], [0, 2], [2, 2]]
    >>> len(mixture(GaussianMixture(1).fit(X), X).lines)
    2
    """
    labels, view, (k, d) = to_host(model.predict(X)), _view(X), model.means_.shape
    kind, basis = COVARIANCE_TYPES[model.covariance_type], view.basis
    covariances = kind.expand(np, model.covariances_, k, d)
    ax = view.axes(ax)
    _artists.points(ax, view.plane, np.arange(k), labels)
    projected = basis.T @ (covariances @ basis if kind.full else covariances[:, :, None] * basis)
    _artists.ellipses(ax, (model.means_ - view.origin) @ basis, projected)
    return ax


def silhouette(
    X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, sample_size: int = 4000, ax: Any = None
) -> Any:
    """Draw each cluster's silhouette widths, in O(sample_size * n_samples * n_features) time at most.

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
    sample_size : int, default=4000
        With more rows than this, a sample of this size is measured against all the rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> silhouette([[0], [1], [10], [11]], [0, 0, 1, 1]).get_title()
    'Mean silhouette: 0.90'
    """
    measure, count = metric_named(metric, p), check_integer("sample_size", sample_size)
    with labelled_data(X, labels, measure, None) as (data, labellings):
        chosen = sampled_rows(data, count, Draws(0))
        widths = np.concatenate([to_host(part)[0] for part in silhouettes(data, measure, labellings, chosen)])
    names, codes = label_codes(labels, data.n_rows)
    ax = axes(ax)
    _artists.silhouette(ax, widths, names, codes[to_host(chosen)])
    return ax


class _View(NamedTuple):
    """The rows as two coordinates, where `plane` is `(X - origin) @ basis`, and a function that labels the axes."""

    plane: Array
    origin: Array
    basis: Array
    axes: Callable[[Any], Any]


def _view(X: Any) -> _View:
    backend = resolve_backend(None, X)
    check_holdable(X, backend, "This plot")
    with backend.active():
        values = as_matrix(X, backend).values
    n, d = values.shape
    if d > 2 and n > 1:
        pca = PCA(2)
        plane, origin, basis = to_host(pca.fit_transform(values)), pca.mean_, pca.components_.T
        titles = [f"PC{at} ({share:.0%} of the variance)" for at, share in enumerate(pca.explained_variance_ratio_, 1)]
    else:
        origin, basis = np.zeros(d), np.eye(d, 2)
        plane = to_host(values) @ basis
        titles = [*map(plain, column_labels(X) or ["column 0", "column 1"][:d]), ""]
        if d == 1:
            plane[:, 1] = np.random.default_rng(0).uniform(-1, 1, n)

    def prepared(ax: Any) -> Any:
        ax = axes(ax)
        ax.set(xlabel=titles[0], ylabel=titles[1], **({"yticks": []} if d == 1 else {}))
        return ax

    return _View(plane, origin, basis, prepared)
