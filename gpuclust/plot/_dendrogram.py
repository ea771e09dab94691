"""Dendrograms."""

from typing import Any

from gpuclust._backend.parameters import check_integer
from gpuclust.cluster._hierarchy.linkage_matrix import check_merges
from gpuclust.plot._canvas import ACCENT, LINE, MUTED, axes, plain

_MAX_LEAVES = 300


def dendrogram(model: Any, *, labels: Any = None, max_leaves: int = 40, ax: Any = None) -> Any:
    """Draw the top of a fitted tree, and the height at which it was cut.

    Parameters
    ----------
    model : AgglomerativeClustering or DivisiveClustering
        A fitted model.
    labels : sequence of length n_samples, optional
        A name for each row. The default is its number.
    max_leaves : int, default=40
        The most branches to draw, up to 300. A branch of several rows shows their number in brackets.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import AgglomerativeClustering
    >>> dendrogram(AgglomerativeClustering(2).fit([[0], [1], [10], [12]])).get_ylabel()
    'height'
    """
    from scipy.cluster import hierarchy

    linkage, n, k = check_merges(model.linkage_, model.n_leaves_), model.n_leaves_, model.n_clusters_
    if n < 2:
        raise ValueError("A dendrogram needs at least 2 rows.")
    names = range(n) if labels is None else list(labels)
    if len(names) != n:
        raise ValueError(f"labels must name each of the {n} rows, got {len(names)}.")
    ax, n_leaves = axes(ax, (8, 4.2)), min(check_integer("max_leaves", max_leaves, 2), _MAX_LEAVES)
    hierarchy.dendrogram(
        linkage,
        n_leaves,
        "lastp",
        ax=ax,
        leaf_label_func=lambda node: plain(names[node], 20) if node < n else f"({linkage[node - n, 3]:,.0f})",
        link_color_func=lambda node: MUTED if node >= 2 * n - k else LINE,
        leaf_rotation=90,
        leaf_font_size=min(9, 360 / min(n, n_leaves)),
    )
    if 1 < k < n:
        ax.axhline(
            linkage[n - k - 1 : n - k + 1, 2].mean(), color=ACCENT, linestyle="--", linewidth=1, label=f"{k} clusters"
        )
        ax.legend(frameon=False)
    ax.set(ylabel="height", xlabel="rows" if n <= n_leaves else "rows, or (rows in a branch)")
    return ax
