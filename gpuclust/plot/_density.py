"""Plots that help to choose the parameters of DBSCAN and HDBSCAN."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_integer
from gpuclust._base.capabilities import backend_for
from gpuclust._base.metric_input import MetricInput
from gpuclust._primitives.metrics import metric_named
from gpuclust.cluster._density.condensed_tree import CondensedTree, members_of
from gpuclust.cluster._density.density_base import check_distance
from gpuclust.cluster._density.hdbscan import HDBSCAN
from gpuclust.cluster._distance_base import distance_data
from gpuclust.cluster._hierarchy.neighbor_lists import kth_distances
from gpuclust.plot._canvas import ACCENT, LINE, MUTED, NOISE, axes, colours

_MAX_BRANCHES, _STEPS, _NAMES_UP_TO = 500, 100, 20


def neighbor_distances(
    X: Any,
    min_samples: int = 5,
    *,
    eps: float | None = None,
    metric: str = "euclidean",
    p: float = 2,
    sample_size: int = 4000,
    ax: Any = None,
) -> Any:
    """Draw the least `eps` that makes each row a core row of DBSCAN, in ascending order.

    A good `eps` lies near the bend where the curve turns steeply up. The time is that of a neighbour search for up to
    `sample_size` rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to be clustered.
    min_samples : int, default=5
        The curve shows the distance to this nearest row, counting the row itself, as in `DBSCAN`.
    eps : float, optional
        A distance to mark, with the share of the rows that it makes core rows.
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
    >>> neighbor_distances([[0], [1], [3], [10]], 2).lines[0].get_ydata().tolist()
    [1.0, 1.0, 2.0, 7.0]
    """
    reader, backend = MetricInput(metric_named(metric, p)), backend_for(None, X)
    k, count = check_integer("min_samples", min_samples), check_integer("sample_size", sample_size)
    marked = None if eps is None else check_distance("eps", eps, reader.metric)
    with backend.active():
        rows = distance_data(backend, reader.first(X, backend), reader.metric)
        if (n_rows := rows.pairs.n_rows) < k:
            raise ValueError(f"n_samples={n_rows} is fewer than min_samples={k}.")
        chosen = Draws(0).distinct_rows(n_rows, count, None) if count < n_rows else np.arange(n_rows)
        distances = np.sort(rows.in_user_units(rows.pairs.distances(kth_distances(rows.pairs, chosen, k))))
    ax = axes(ax)
    ax.plot(np.arange(1, len(distances) + 1) / len(distances), distances, color=LINE)
    if marked is not None:
        label = f"eps = {marked:g}: {np.mean(distances <= marked):.0%} are core rows"
        ax.axhline(marked, color=ACCENT, linestyle="--", linewidth=1, label=label)
        ax.legend(frameon=False, loc="upper left")
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.set(xlabel="share of the rows", ylabel=f"distance that holds {k} rows", xlim=(0, 1.01))
    ax.set_ylim(bottom=0)
    return ax


def condensed_tree(model: Any, *, max_branches: int = 60, ax: Any = None) -> Any:
    """Draw how HDBSCAN's clusters shrink and split as the distance falls, in O(n_samples log n_samples) time.

    A branch is as wide as the rows that it still holds. The selected clusters have their colours in `clusters`.

    Parameters
    ----------
    model : HDBSCAN
        A fitted model.
    max_branches : int, default=60
        Only this many of the largest clusters are drawn, up to 500.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import HDBSCAN
    >>> condensed_tree(HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12]])).get_title()
    '2 clusters, and 0% noise'
    """
    if not isinstance(model, HDBSCAN):
        raise TypeError(f"model must be a fitted HDBSCAN, got {type(model).__name__}.")
    most, (tree, flat) = min(check_integer("max_branches", max_branches), _MAX_BRANCHES), model._condensed()
    shown, n_clusters = np.sort(np.argsort(-tree.sizes, kind="stable")[:most]), len(flat.clusters)
    positive = tree.exits[tree.exits > 0]
    bottom, top = (positive.min() / 1.2, max(positive.max(), tree.deaths[0])) if len(positive) else (1.0, 1.2)
    middles, labels, palette = _middles(tree, shown), np.full(len(tree.sizes), -1), colours(max(n_clusters, 1))
    labels[flat.clusters] = np.arange(n_clusters)
    leaving, ax = members_of(tree.last_clusters, len(tree.sizes)), axes(ax, (8, 4.8))
    for cluster in shown:
        parent, birth = tree.parents[cluster], np.clip(tree.births[cluster], bottom, top * 1.1)
        if labels[cluster] >= 0 and n_clusters <= _NAMES_UP_TO:
            ax.text(middles[cluster], birth, labels[cluster], ha="center", va="bottom")
        label = labels[cluster] = max(labels[cluster], labels[parent])
        heights = np.geomspace(birth, max(tree.deaths[cluster], bottom), _STEPS)
        exits = np.sort(tree.exits[leaving[cluster]])
        half = (tree.sizes[cluster] - len(exits) + np.searchsorted(exits, heights, "right")) / 2
        colour = NOISE if label < 0 else palette[label]
        ax.fill_betweenx(heights, middles[cluster] - half, middles[cluster] + half, color=colour, linewidth=0.5)
        ax.plot(middles[[parent, cluster]], [birth, birth], color=MUTED, linewidth=0.7)
    title = f"{n_clusters:,} cluster{'s' * (n_clusters != 1)}, and {np.mean(flat.labels < 0):.0%} noise"
    ax.set(yscale="log", ylabel="mutual reachability distance", xlabel="rows", xticks=[], title=title)
    return ax


def _middles(tree: CondensedTree, shown: Array) -> Array:
    """Spread each cluster's children across its width, in proportion to their sizes."""
    widths, lefts = np.zeros(len(tree.sizes)), np.zeros(len(tree.sizes))
    totals = np.bincount(tree.parents[shown[1:]], tree.sizes[shown[1:]], len(tree.sizes))
    widths[0], taken = 1.2 * tree.sizes[0], np.zeros(len(tree.sizes))
    for cluster in shown[1:]:
        parent = tree.parents[cluster]
        widths[cluster] = widths[parent] * tree.sizes[cluster] / totals[parent]
        lefts[cluster] = lefts[parent] + taken[parent]
        taken[parent] += widths[cluster]
    return lefts + widths / 2
