"""These kernels compare each sparse row with all the searched rows: to find its nearest centre, or every distance."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.launch import aligned, launch
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, next_ticket
from gpuclust._kernels.cpu.simd.vectors import as_index, bits, item, load, minimum, smallest, splat, store
from gpuclust._kernels.cpu.sparse.exact import exact_distance
from gpuclust._kernels.cpu.sparse.overlaps import Index, Queries, cycles_of, is_final, piece_of, sum_overlaps
from gpuclust._kernels.portable.sparse.overlaps import UNDERFLOW
from gpuclust._kernels.portable.sparse.search import NEAR


@kernel
def _label(
    tickets: Array, index: Index, queries: Queries, piece: int, sums: Array, candidates: Array, labels: Array
) -> None:
    rounding, width = index.rounding + queries.rounding, as_index(len(index.norms))
    while True:
        begin = next_ticket(tickets) * piece
        if begin >= len(labels):
            break
        for query in range(begin, minimum(begin + piece, len(labels))):
            sum_overlaps(index, queries.entries, query, sums)
            # The query's own norm is the same for every centre, so only its share of the error is counted.
            norm, uppers, n_candidates = item(queries.norms, query), splat(np.inf, 8), as_index(0)
            for first in range(0, width, 8):
                uppers = minimum(uppers, load(index.norms, first, 8) * (1 + rounding) - load(sums, first, 8) * 2.0)
            limit = smallest(uppers) + 2 * (rounding * norm + UNDERFLOW)
            for first in range(0, width, 8):
                passed = bits(load(index.norms, first, 8) * (1 - rounding) - load(sums, first, 8) * 2.0 <= limit)
                while passed:
                    store(candidates, n_candidates, first + lowest_bit(passed))
                    n_candidates, passed = n_candidates + 1, passed & (passed - 1)
            best, least = item(candidates, 0), np.inf
            for place in range(n_candidates if n_candidates > 1 else 0):
                center = item(candidates, place)
                if is_final(index, queries, item(sums, center)):
                    reduced = norm + item(index.norms, center) - 2 * item(sums, center)
                else:
                    reduced = exact_distance(index.absolute, queries.entries, query, index.entries, center)
                if reduced < least:
                    best, least = center, reduced
            store(labels, query, best)


def nearest(index: Index, queries: Queries, threads: int) -> Array:
    labels, piece, width = np.empty(len(queries.norms), np.int32), piece_of(index), len(index.norms)

    def run(tickets: Array, worker: int) -> None:
        _label(tickets, index, queries, piece, aligned(width, float), aligned(width, np.int64), labels)

    launch(run, -(-len(labels) // piece), cycles_of(index, queries), threads)
    return labels


@kernel
def _measure(tickets: Array, index: Index, queries: Queries, same_bits: bool, sums: Array, out: Array) -> None:
    n_rows = index.n_rows
    while True:
        query = next_ticket(tickets)
        if query >= len(out):
            break
        sum_overlaps(index, queries.entries, query, sums)
        norm, n_near = item(queries.norms, query), as_index(0)
        for row in range(n_rows):
            norms = norm + item(index.norms, row)
            estimate = norms - 2 * item(sums, row)
            store(out, query * n_rows + row, estimate)
            n_near += estimate < NEAR * norms + UNDERFLOW
        for row in range(n_rows if n_near or same_bits else 0):
            near = item(out, query * n_rows + row) < NEAR * (norm + item(index.norms, row)) + UNDERFLOW
            if (near or same_bits) and not is_final(index, queries, item(sums, row)):
                reduced = exact_distance(index.absolute, queries.entries, query, index.entries, row)
                store(out, query * n_rows + row, reduced)


def all_pairs(index: Index, queries: Queries, same_bits: bool) -> Array:
    """Do as the portable `all_pairs` does, on the calling thread, since callers share out tiles themselves."""
    out, sums = np.empty((len(queries.norms), index.n_rows)), aligned(len(index.norms), float)
    launch(lambda tickets, _: _measure(tickets, index, queries, same_bits, sums, out), len(out), 0, 1)
    return out
