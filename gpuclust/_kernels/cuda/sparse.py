"""This body runs the primitives for sparse blocks on a GPU. A kernel sums the overlaps, which is the bulk of the work.

A program takes one query, and adds the list of each of its columns into the query's row of the result. No row is twice
in one list, and the threads meet between lists, so there are no atomics and the order of each sum is fixed.
"""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cuda.launcher import Launcher
from gpuclust._kernels.cuda.sparse_product import sparse_product
from gpuclust._kernels.portable.sparse.body import SparseBody
from gpuclust._kernels.portable.sparse.overlaps import Searched

FEW_SEARCHED = 1024  # Lists of up to this many rows, such as centres have, are too short for more than one warp.


@triton.jit
def _add_overlaps(
    starts: tl.tensor,
    slots: tl.tensor,
    data: tl.tensor,
    list_starts: tl.tensor,
    list_rows: tl.tensor,
    list_data: tl.tensor,
    n_searched: tl.tensor,
    out: tl.tensor,
    STEP: tl.constexpr,
    ABSOLUTE: tl.constexpr,
) -> None:
    query = tl.program_id(0).to(tl.int64)
    sums = out + query * n_searched
    for entry in range(tl.load(starts + query), tl.load(starts + query + 1)):
        slot, value = tl.load(slots + entry), tl.load(data + entry)
        stop = tl.load(list_starts + slot + 1)
        for first in range(tl.load(list_starts + slot), stop, STEP):
            place = first + tl.arange(0, STEP)
            listed = place < stop
            row = tl.load(list_rows + place, mask=listed, other=0)
            theirs = tl.load(list_data + place, mask=listed, other=0.0)
            if ABSOLUTE:
                term = tl.maximum(tl.minimum(theirs, value), 0.0) - tl.minimum(tl.maximum(theirs, value), 0.0)
            else:
                term = theirs * value
            tl.store(sums + row, tl.load(sums + row, mask=listed, other=0.0) + term, mask=listed)
        tl.debug_barrier()


class CudaSparseBody(SparseBody):
    FUSED = True

    def sparse_product(self, block: Block, dense: Array) -> Array:
        return sparse_product(block, dense)

    def overlaps(self, searched: Searched, queries: SparseRows) -> Array:
        backend, lists, n_searched = queries.backend, searched.postings, searched.rows.shape[0]
        out = backend.full((queries.shape[0], n_searched), 0.0)
        if queries.n_entries and lists.n_entries:
            warps = 1 if n_searched <= FEW_SEARCHED else 8
            ours = queries.starts, searched.vocabulary.slots(queries), queries.values
            shape = {"STEP": 64 * warps, "ABSOLUTE": not searched.distance.has_product_form}
            args = *ours, lists.starts, lists.columns, lists.values, n_searched, out
            Launcher(backend)(_add_overlaps, (queries.shape[0],), *args, warps=warps, stages=1, **shape)
        return out


BODY = CudaSparseBody()
