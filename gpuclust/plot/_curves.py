"""Plots of scores against k, and of variances against components."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.plot._canvas import ACCENT, LINE, MUTED, axes, count_axis, pyplot

_TITLES = {
    "inertia": "Inertia",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher)",
    "davies_bouldin": "Davies-Bouldin (lower)",
    "bic": "BIC (lower)",
    "gap": "Gap over noise (higher)",
}
_MARKERS_UP_TO = 40


def _line(ax: Any, xs: Array, ys: Array, **style: Any) -> None:
    style = {"color": LINE, "marker": "o" if len(xs) <= _MARKERS_UP_TO else "", "markersize": 3.5} | style
    ax.plot(xs, np.where(np.isfinite(ys), ys, np.nan), **style)


def _score(result: Any, name: str, ax: Any) -> None:
    ks, values = result.ks, result.scores[name]
    _line(ax, ks, values)
    if (errors := result.scores.get(f"{name}_se")) is not None:
        ax.fill_between(ks, values - 2 * errors, values + 2 * errors, color=LINE, alpha=0.15, linewidth=0)
    if name == "inertia" and values.min() > 0 and values.max() > 4 * values.min():
        ax.set_yscale("log")
    if (pick := result.elbow if name == "inertia" else result.picks.get(name)) in ks:
        label = "elbow" if name == "inertia" else "its own pick"
        ax.plot(pick, values[ks == pick], "o", color=LINE, markersize=10, fillstyle="none", label=label)
    if result.best_k in ks:
        ax.axvline(result.best_k, color=ACCENT, linestyle="--", linewidth=1, label=f"recommended: {result.best_k}")
    count_axis(ax, ks, "k")


def _verdict(result: Any) -> str:
    if result.best_k == 1:
        return "No clear clusters"
    return f"Recommended: k = {result.best_k}{', on weak evidence' if result.evidence == 'weak' else ''}"


def elbow(result: Any, *, ax: Any = None) -> Any:
    """Draw a sweep's inertia against k, marking the elbow and the recommended k.

    Parameters
    ----------
    result : KSweep
        What `sweep_k` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import sweep_k
    >>> elbow(sweep_k([[0], [1], [2], [10], [11], [12]], [2, 3], random_state=0)).get_ylabel()
    'inertia'
    """
    ax = axes(ax)
    _score(result, "inertia", ax)
    ax.set(ylabel="inertia", title=_verdict(result))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def criteria(result: Any, *, ax: Any = None) -> Any:
    """Draw each score of a sweep against k in its own panel, with a ring on the k that it favours.

    Bands show two standard errors.

    Parameters
    ----------
    result : KSweep
        What `sweep_k` returned.
    ax : matplotlib.axes.Axes or array of them, optional
        One axes, which is divided into panels, or one for each score. The default is a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The panels.

    Examples
    --------
    >>> from gpuclust import sweep_k
    >>> criteria(sweep_k([[0], [1], [2], [10], [11], [12]], [2, 3], random_state=0))[0].get_title()
    'Inertia'
    """
    names = [name for name in _TITLES if name in result.scores and not np.isnan(result.scores[name]).all()]
    n_columns = min(3, len(names))
    n_rows = -(-len(names) // n_columns)
    if ax is None:
        figure = pyplot().figure(figsize=(3.6 * n_columns, 2.9 * n_rows), layout="constrained")
        figure.suptitle(_verdict(result))
        panels = [figure.add_subplot(n_rows, n_columns, at + 1) for at in range(len(names))]
    elif hasattr(ax, "get_subplotspec"):
        grid, figure = ax.get_subplotspec().subgridspec(n_rows, n_columns), ax.figure
        ax.remove()
        panels = [figure.add_subplot(grid[at]) for at in range(len(names))]
    elif len(panels := list(np.ravel(ax))) < len(names):
        raise ValueError(f"ax must be one axes or at least {len(names)}, one for each score, got {len(panels)}.")
    for name, panel in zip(names, panels, strict=False):
        _score(result, name, axes(panel))
        panel.set_title(_TITLES[name], fontsize="medium")
    return np.array(panels[: len(names)])


def scree(pca: Any, *, ax: Any = None) -> Any:
    """Draw each principal component's share of the variance, and the running total.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import PCA
    >>> scree(PCA().fit([[0, 0], [3, 4], [6, 9]])).get_ylabel()
    'variance explained'
    """
    ax, shares, n_kept = axes(ax), pca.spectrum_[: max(30, 2 * pca.n_components_)], pca.n_components_
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, color=LINE, width=0.8 if len(shares) <= 100 else 1, label="each component")
    _line(ax, numbers, np.cumsum(shares), color=ACCENT, label="cumulative")
    if n_kept < len(pca.spectrum_):
        ax.axvline(
            n_kept + 0.5, color=MUTED, linestyle="--", linewidth=1, label=f"{n_kept} kept: {shares[:n_kept].sum():.0%}"
        )
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.set(ylabel="variance explained", ylim=(0, 1.03), xlim=(0.4, len(shares) + 0.6))
    count_axis(ax, numbers, "principal component")
    ax.legend(frameon=False, loc="center right")
    return ax


def accuracy(result: Any, *, ax: Any = None) -> Any:
    """Draw a nearest-neighbour classifier's accuracy against the number of neighbours.

    Parameters
    ----------
    result : NeighborSweep
        What `sweep_neighbors` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from gpuclust import sweep_neighbors
    >>> accuracy(sweep_neighbors([[0], [1], [2], [10], [11]], [0, 0, 0, 1, 1])).get_title()[:19]
    'Best: K = 1, 100.0%'
    """
    ax = axes(ax)
    _line(ax, result.ks, result.accuracy)
    ax.axvline(result.best_k, color=ACCENT, linestyle="--", linewidth=1)
    ax.yaxis.set_major_formatter("{x:.1%}")
    title = f"Best: K = {result.best_k}, {result.best_accuracy:.1%} (commonest class alone: {result.baseline:.1%})"
    ax.set(ylabel="cross-validated accuracy", title=title)
    count_axis(ax, result.ks, "neighbours, K")
    return ax
