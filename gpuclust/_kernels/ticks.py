"""This module lays masses end to end as whole numbers of ticks, so that a row can be drawn in proportion to its mass.

Integer running sums are the same on every device and for every split into blocks, and float ones are not even
repeatable on a GPU.
"""

from typing import Any

from gpuclust._backend.arrays import Array

TICKS = 2.0**61


def tick_ends(xp: Any, masses: Array, total: Array | float) -> Array:
    """Find the tick at which each mass ends, where `total` is worth `TICKS`."""
    shares = masses / total
    shares *= TICKS
    return xp.cumulative_sum(xp.astype(shares, xp.int64))


def ticks_at(xp: Any, uniforms: Array, length: Array) -> Array:
    """Turn numbers in [0, 1) into ticks below `length`."""
    return xp.minimum(xp.astype(uniforms * xp.astype(length, xp.float64), xp.int64), length - 1)
