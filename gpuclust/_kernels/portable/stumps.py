"""This module finds the best cut of each sorted column by Gini impurity, from running sums of the classes' weights."""

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block

_ROUNDING = 1e-12


def best_cuts(
    block: Block, order: Array, cuttable: Array, classes: Array, weights: Array, totals: Array
) -> tuple[Array, Array]:
    """Scan a few columns at a time. The weights add up to 1."""
    backend, xp, (d, n) = block.backend, block.backend.xp, order.shape
    # Whole numbers make the running sums exact, and so the same from run to run on a GPU.
    ticks = xp.astype(weights * 2.0**61, xp.int64)

    def scan(features: slice) -> tuple[Array, Array]:
        rows = xp.reshape(order[features, :], (-1,))
        own, labels = (xp.reshape(xp.take(array, rows), (-1, n)) for array in (ticks, classes))
        sums = [0.0] * 4
        for label in until_cancelled(range(totals.shape[0])):
            left = xp.cumulative_sum(xp.where(labels == label, own, 0), axis=1)
            left, right = (xp.astype(side, xp.float64) * 2.0**-61 for side in (left, left[:, n - 1 :] - left))
            sums = [total + term for total, term in zip(sums, (left * left, left, right * right, right), strict=True)]
        purity = sums[0] / xp.maximum(sums[1], 1e-300) + sums[2] / xp.maximum(sums[3], 1e-300)
        purity = xp.where(cuttable[features, :], purity, -1.0)
        best = xp.max(purity, axis=1)
        return best, xp.argmax(xp.astype(purity >= best[:, None] - _ROUNDING, xp.int8), axis=1)

    purities, places = zip(*backend.map_tiles(scan, d, backend.tile_rows(8 * n)), strict=True)
    return xp.concat(purities), xp.concat(places)
