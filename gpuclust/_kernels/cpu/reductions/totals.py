"""This kernel adds a tally to the clusters' running sums, and derives their means and scatters in the same pass."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.simd.intrinsics import stack_array
from gpuclust._kernels.cpu.simd.vectors import bits, item, load, splat, store, total
from gpuclust._kernels.portable.moves import MAX_TURNOVER, RunningSums


@kernel
def _update(
    sums: Array,
    ledger: Array,
    anchors: Array,
    added: Array,
    entries: Array,
    means: Array,
    scatters: Array,
    stale: Array,
) -> None:
    n_features, lanes = sums.shape[1], stack_array(8, np.float64)
    for cluster in range(len(sums)):
        for column in range(4):
            ledger[cluster, column] += entries[cluster, column]
        weight, squares, weight_turnover, square_turnover = ledger[cluster]
        unreliable = weight_turnover >= MAX_TURNOVER * weight
        divisor, first, change = np.inf if unreliable else weight, cluster * n_features, added[cluster]
        products, moved = splat(0.0, 8), 0
        for feature in range(0, n_features & -8, 8):
            own, anchor = load(sums, first + feature, 8) + load(change, feature, 8), load(anchors, first + feature, 8)
            offset = own / divisor
            store(sums, first + feature, own)
            store(means, first + feature, offset + anchor)
            products, moved = offset * own + products, moved | bits(offset + anchor != anchor)
        store(lanes, 0, products)
        for feature in range(n_features & -8, n_features):
            last, last_anchor = item(sums, first + feature) + item(change, feature), item(anchors, first + feature)
            store(sums, first + feature, last)
            store(means, first + feature, last / divisor + last_anchor)
            store(lanes, feature & 7, item(lanes, feature & 7) + last / divisor * last)
            moved |= last / divisor + last_anchor != last_anchor
        scatter = squares - total(load(lanes, 0, 8))
        blurred = square_turnover > MAX_TURNOVER * scatter and (square_turnover != squares or moved != 0)
        scatters[cluster], stale[cluster] = max(scatter, 0.0), weight_turnover > 0 if unreliable else blurred


def update_totals(running: RunningSums, added: Array, entries: Array) -> tuple[Array, Array, Array, Array]:
    (sums, ledger, anchors), k = running, len(added)
    means, scatters, stale = np.empty(sums.shape), np.empty(k), np.empty(k, np.bool_)
    _update(sums, ledger, readonly(anchors), added, entries, means, scatters, stale)
    return ledger[:, 0].copy(), means, scatters, stale
