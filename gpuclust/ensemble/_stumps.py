"""The best decision stump for weighted classes: every cut of every column is tried, and judged by Gini impurity."""

from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.request import Request
from gpuclust._primitives.router import select
from gpuclust._primitives.totals import label_weights

_ROUNDING = 1e-12


class Stump(NamedTuple):
    """A rule that gives class `below` where the feature is at most the threshold, and otherwise class `above`."""

    feature: int
    threshold: float
    below: int
    above: int


class Stumps:
    """The search for stumps on one block, whose columns are sorted once. `classes` are int32 codes."""

    def __init__(self, block: Block, classes: Array, n_classes: int) -> None:
        backend, xp, (n, d) = block.backend, block.backend.xp, block.values.shape
        self._block, self._classes, self._n_classes = block, classes, n_classes
        self._body = select(block, Request("best_cuts", n_classes))
        self._order = backend.empty((d, n), xp.int32 if n < 2**31 else xp.int64)
        self._cuttable = backend.full((d, n), False, xp.bool)

        def sort(features: slice) -> None:
            columns = backend.empty((features.stop - features.start, n), block.values.dtype)
            columns[...] = block.values[:, features].T
            order = backend.interruptible(64 * columns.size, partial(xp.argsort, axis=1, stable=False), columns)
            ascending = xp.take_along_axis(columns, order, axis=1)
            self._order[features, :] = xp.astype(order, self._order.dtype)
            self._cuttable[features, : n - 1] = ascending[:, 1:] > ascending[:, :-1]

        list(backend.map_tiles(sort, d, backend.tile_rows(n)))

    def best(self, weights: Array) -> tuple[Stump, Array]:
        """Find the best stump, the first among ties, and the class that it gives each row. The weights sum to 1."""
        block, xp = self._block, self._block.backend.xp
        totals = self._class_weights(weights, self._classes, self._n_classes)
        purities, places = self._body.best_cuts(block, self._order, self._cuttable, self._classes, weights, totals)
        feature = int(xp.argmax(xp.astype(purities >= xp.max(purities) - _ROUNDING, xp.int8)))
        column, place = xp.astype(block.values[:, feature], xp.float64), int(places[feature])
        threshold = xp.inf
        if purities[feature] >= 0:
            low, high = (float(column[int(self._order[feature, at])]) for at in (place, place + 1))
            threshold = middle if low <= (middle := low / 2 + high / 2) < high else low
        above = xp.astype(column > threshold, xp.int32)
        sides = self._class_weights(weights, self._classes + self._n_classes * above, 2 * self._n_classes)
        sides = xp.reshape(sides, (2, -1))
        winners = xp.argmax(xp.astype(sides >= xp.max(sides, axis=1, keepdims=True) * (1 - _ROUNDING), xp.int8), axis=1)
        stump = Stump(feature, threshold, int(winners[0]), int(winners[1]))
        return stump, stump.below + (stump.above - stump.below) * above

    def _class_weights(self, weights: Array, labels: Array, n_labels: int) -> Array:
        return label_weights(Block(self._block.backend, self._block.values, 0.0, weights), labels, n_labels)
