"""Dendrograms."""

from typing import Any

from gpuclust._backend.parameters import check_integer
from gpuclust.plot._canvas import ACCENT, LINE, MUTED, axes, plain

_MAX_LEAVES = 300


def dendrogram(model: Any, *, labels: Any = None, max_leaves: int = 40, ax: Any = None) -> Any:
    """Draw a fitted `AgglomerativeClustering` or `DivisiveClustering`, and where it was cut. Returns the axes.

    Only the top `max_leaves` branches (at most 300) are drawn, each with its number of rows in brackets.
    `labels` names the rows.
    """
    from scipy.cluster import hierarchy

    linkage, n, k = model.linkage_, model.n_leaves_, model.n_clusters_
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
