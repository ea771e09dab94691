"""Axes, colours and text that every picture shares."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array

LINE, ACCENT, MUTED, NOISE = "#2a6fb0", "#d1495b", "#7a7a7a", "#c8c8c8"
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_FIRST_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#c9bd1a"]


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('Plots need Matplotlib. Run: pip install "gpuclust[plot]"') from None
    return pyplot


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    """Return `ax`, or new axes if it is None, without the top and right edges."""
    ax = pyplot().subplots(figsize=size, layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colours(count: int) -> Array:
    """Choose `count` RGB colours. Past the first few, hues step by the golden ratio, so that neighbours differ."""
    from matplotlib.colors import hsv_to_rgb, to_rgb

    if count <= len(_FIRST_COLOURS):
        return np.array([to_rgb(colour) for colour in _FIRST_COLOURS[:count]])
    steps = np.arange(count)
    return hsv_to_rgb(np.stack([(0.58 + 0.618034 * steps) % 1, 0.8 - 0.15 * (steps % 3), 0.9 - 0.25 * (steps % 2)], 1))


def plain(text: Any, longest: int = 40) -> str:
    """Shorten a user's text to one line, with nothing that Matplotlib would read as mathematics."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (shown if len(shown) <= longest else shown[: longest - 1] + "…").replace("$", r"\$")


def count_axis(ax: Any, counts: Array, label: str) -> None:
    """Put whole numbers along the x axis, on a log scale if they are spread that way."""
    if len(counts) > 2 and counts[-1] - counts[-2] > 4 * (counts[1] - counts[0]):
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(label)
