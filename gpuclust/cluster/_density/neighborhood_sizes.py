"""These decide whether enough rows lie within a reduced distance of each row, and stop counting once they do."""

import math
import sys

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.pairs import Pairs

_WEIGHT_BITS = 48  # Up to 32 whole numbers of this size have an exact float64 sum.
_GROWTH, _MOST_ENTRIES = 3, 2**21


def whole_weights(weights: Array | None, min_samples: int) -> tuple[Array | None, float]:
    """Rescale the weights and `min_samples`, and round them up to whole numbers, which add up alike in any order."""
    enough = float(min(min_samples, sys.float_info.max))
    if weights is None:
        return None, enough
    scale = 2.0 ** (_WEIGHT_BITS - math.frexp(enough)[1])
    return np.maximum(np.ceil(np.minimum(weights, enough) * scale), 1), float(math.ceil(enough * scale))


def has_enough_rows(pairs: Pairs, radius: float, enough: int) -> Array:
    """Count among ever larger parts of the rows. They are shuffled, so that sorted data reaches its counts as soon."""
    rows, counts = np.arange(pairs.n_rows), np.zeros(pairs.n_rows, np.int64)
    order, start, stop = np.random.default_rng(0).permutation(pairs.n_rows), 0, 2 * enough
    while len(rows) and start < pairs.n_rows:
        counts[rows] += pairs.count_within(rows, np.sort(order[start:stop]), radius)
        rows, start, stop = rows[counts[rows] < enough], stop, 2 * stop
    return counts >= enough


def has_enough_weight(pairs: Pairs, radius: float, weights: Array, enough: float) -> Array:
    """List ever more of each row's nearest, until they weigh enough or reach past the radius."""
    rows, is_core = np.arange(pairs.n_rows), np.zeros(pairs.n_rows, bool)
    k = math.ceil(1.2 * enough / weights.mean())
    while len(rows):
        k, unsure = min(k, pairs.n_rows), []
        for span in spans(len(rows), _MOST_ENTRIES // k + 1):
            reduced, nearest = pairs.nearest(some := rows[span], None, k)
            is_core[some] = np.where(reduced <= radius, weights[nearest], 0).sum(axis=1) >= enough
            unsure.append(some[~is_core[some] & (reduced[:, -1] <= radius)])
        rows, k = np.concatenate(unsure) if k < pairs.n_rows else rows[:0], k * _GROWTH
    return is_core
