"""Drawing the marks for rows, centres, ellipses and silhouettes."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.plot._canvas import ACCENT, NOISE, colours, plain

_MOST_POINTS, _LEAST_PER_CLUSTER, _FARTHEST_POINTS = 20_000, 20, 200
_LEGEND_UP_TO, _NAMES_UP_TO = 12, 40
_BARS = 2_000


def points(ax: Any, plane: Array, names: Array, codes: Array) -> None:
    """Draw the rows. Large data is thinned evenly, but keeps its small clusters and its farthest rows.

    Noise is pale, lies beneath the clusters, and takes none of their colours.
    """
    from matplotlib.colors import to_rgb

    rng, sizes = np.random.default_rng(0), np.bincount(codes, minlength=len(names))
    is_noise = np.array([name in (-1, "noise") for name in names.tolist()])
    palette = np.tile(to_rgb(NOISE), (len(names), 1))
    palette[~is_noise] = colours(int(np.sum(~is_noise))).reshape(-1, 3)
    least = min(_LEAST_PER_CLUSTER, _MOST_POINTS / len(names))
    shown = rng.random(len(codes)) < np.maximum(_MOST_POINTS / len(codes), least / np.maximum(sizes, 1))[codes]
    if len(codes) > _MOST_POINTS:
        reach = np.hypot(*((column - column.mean()) / (column.std() or 1) for column in plane.T))
        farthest = np.argpartition(reach, -_FARTHEST_POINTS)[-_FARTHEST_POINTS:]
        shown[farthest] |= reach[farthest] > 1.2 * np.quantile(reach[shown], 0.9995)
    rows = rng.permutation(np.flatnonzero(shown))
    rows = rows[np.argsort(~is_noise[codes[rows]], kind="stable")]
    size, alpha = np.clip(12_000 / len(rows), 3, 22), 0.8 if len(rows) < 2000 else 0.5
    ax.scatter(*plane[rows].T, c=palette[codes[rows]], s=size, alpha=alpha, linewidths=0, rasterized=len(rows) > 2000)
    listed = np.flatnonzero(is_noise | (1 < len(names) <= _LEGEND_UP_TO + is_noise.sum()))
    if len(listed):
        handles = [ax.plot([], [], "o", color=colour)[0] for colour in palette[listed]]
        texts = [f" {'noise' if is_noise[at] else plain(names[at])} ({sizes[at]:,})" for at in listed]
        ax.legend(handles, texts, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), title="cluster (rows)")


def centers(ax: Any, plane: Array) -> None:
    """Mark each centre with a cross."""
    size = 90 if len(plane) <= _NAMES_UP_TO else 25
    ax.scatter(*plane.T, marker="X", s=size, color="black", edgecolors="white", linewidths=0.7, zorder=3)


def ellipses(ax: Any, means: Array, covariances: Array) -> None:
    """Outline each Gaussian at one and two standard deviations."""
    turn = np.linspace(0, 2 * np.pi, 97)
    for mean, covariance, colour in zip(means, covariances, colours(len(means)), strict=True):
        variances, directions = np.linalg.eigh(covariance)
        outline = directions * np.sqrt(np.maximum(variances, 0)) @ [np.cos(turn), np.sin(turn)]
        for radius, width in [(1, 1.8), (2, 0.9)]:
            ax.plot(*(mean[:, None] + radius * outline), color=0.7 * colour, linewidth=width)


def silhouette(ax: Any, widths: Array, names: Array, codes: Array) -> None:
    """Draw each cluster's widths as a band, from the widest down."""
    order, sizes = np.lexsort((-widths, codes)), np.bincount(codes, minlength=len(names))
    space, top, middles = 0.15 * len(widths) / len(names), 0.0, []
    for own, colour in zip(np.split(widths[order], np.cumsum(sizes)[:-1]), colours(len(names)), strict=True):
        if len(own):
            edges = np.unique(np.linspace(0, len(own), 2 + _BARS * len(own) // len(widths)).round().astype(int))
            ax.fill_betweenx(top + edges, own[np.minimum(edges, len(own) - 1)], step="post", color=colour, linewidth=0)
        middles.append(top + len(own) / 2)
        top += len(own) + space
    ax.axvline(widths.mean(), color=ACCENT, linestyle="--", linewidth=1)
    named = len(names) <= _NAMES_UP_TO
    ax.set_yticks(middles if named else [], map(plain, names) if named else [])
    ax.set(xlabel="silhouette width", ylabel="cluster", title=f"Mean silhouette: {widths.mean():.2f}")
    ax.set(xlim=(min(0, widths.min() - 0.02), 1), ylim=(top, -space))
