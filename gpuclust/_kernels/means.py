"""Combining the weighted means of two sets of rows (Chan, Golub and LeVeque, 1979)."""

from typing import Any

from gpuclust._backend.arrays import Array


def merge_means(
    xp: Any, weights: Array, means: Array, other_weights: Array, other_means: Array
) -> tuple[Array, Array, Array]:
    """Return each group's joint mean, the gap between its two means, and the weight of that gap in the scatter."""
    total = weights + other_weights
    total = xp.where(total > 0, total, 1.0)
    share, other_share, gap = weights / total, other_weights / total, other_means - means
    # Stepping from the heavier side keeps a light or empty side's magnitude out of the rounding.
    from_first = other_share <= 0.5
    joint = gap * xp.where(from_first, other_share, -share)[:, None]
    joint += xp.where(from_first[:, None], means, other_means)
    return joint, gap, weights * other_share
