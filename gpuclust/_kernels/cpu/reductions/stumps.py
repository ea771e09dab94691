"""This kernel finds the best cut of each sorted column by Gini impurity, in one pass with running sums."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket
from gpuclust._kernels.cpu.simd.vectors import item, maximum, minimum, store


@kernel
def _scan(
    tickets: Array,
    order: Array,
    cuttable: Array,
    classes: Array,
    weights: Array,
    totals: Array,
    left: Array,
    out: Array,
) -> None:
    (n_features, n_rows), whole, whole_squares = order.shape, 0.0, 0.0
    for total in totals:
        whole, whole_squares = whole + total, whole_squares + total * total
    while True:
        feature = next_ticket(tickets)
        if feature >= n_features:
            return
        for label in range(left.size):
            left[label] = 0.0
        weight, squares, right_squares, best, place = 0.0, 0.0, whole_squares, -1.0, 0
        for position in range(n_rows - 1):
            if position & 0xFFFF == 0xFFFF and cancelled(tickets):
                return
            row = item(order, feature * n_rows + position)
            own, label = item(weights, row), item(classes, row)
            before = item(left, label)
            store(left, label, before + own)
            weight, squares = weight + own, squares + own * (2 * before + own)
            right_squares -= own * (2 * (item(totals, label) - before) - own)
            rest = maximum(whole - weight, 1e-300)
            purity = squares / maximum(weight, 1e-300) + minimum(maximum(right_squares / rest, 0.0), rest)
            if purity > best + 1e-12 and item(cuttable, feature * n_rows + position):
                best, place = purity, position
        out[0, feature], out[1, feature] = best, place


def best_cuts(
    order: Array, cuttable: Array, classes: Array, weights: Array, totals: Array, threads: int
) -> tuple[Array, Array]:
    out = np.empty((2, len(order)))
    args = readonly(order), readonly(cuttable.view(np.uint8)), readonly(classes), readonly(weights), readonly(totals)
    launch(
        lambda tickets, _: _scan(tickets, *args, np.empty(len(totals) + 16), out), len(order), 8 * order.size, threads
    )
    return out[0], out[1].astype(np.int64)
