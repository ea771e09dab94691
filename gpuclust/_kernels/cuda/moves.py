"""This kernel updates each cluster's sums from the rows that changed cluster, in row order and without atomics."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.exact import NONE, next_column
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Multipliers, Rows, load_padded, load_points, multiplier, own_span

PART_ROWS = 128
"""Parts are whole multiples of this many rows."""
_PROGRAMS = 4096  # This many programs fill any GPU. The number is fixed, because it decides the order of the sums.


class Tally(NamedTuple):
    """This holds the inputs of a tally, and its outputs for each part of the rows."""

    weights: Multipliers
    previous: Array
    anchors: Array
    n_clusters: int
    part_rows: int
    sums: Array
    """The sums have shape (n_parts, n_clusters, n_features)."""
    ledgers: Array
    """The ledgers, which `tally_moves` in the protocol describes, have shape (n_parts * n_chunks, n_clusters, 4)."""


@triton.jit
def add_moves(
    rows: Rows,
    tally: Tally,
    first_row: tl.tensor,
    label: tl.tensor,
    cluster: tl.tensor,
    features: tl.tensor,
    sums: tl.tensor,
    ledger: tl.tensor,
) -> tl.tuple:
    """Add a tile of rows. In each round, every cluster takes the next row that joins or leaves it."""
    position, entry = tl.arange(0, label.shape[0]), tl.arange(0, 4)[None, :]
    exists = first_row + position < rows.n_rows
    previous = tl.load(tally.previous + first_row + position, mask=exists, other=-1)
    moved = exists & (previous != label)
    lowest, highest = tl.min(cluster), tl.max(cluster)
    ours = ((label >= lowest) & (label <= highest)) | ((previous >= lowest) & (previous <= highest))
    if tl.max((moved & ours).to(tl.int32)) > 0:
        joins, leaves = tl.where(moved, label, -1)[None, :], tl.where(moved, previous, -1)[None, :]
        turns = tl.where(leaves == cluster[:, None], 2 * position[None, :] + 1, NONE)
        turns = tl.where(joins == cluster[:, None], 2 * position[None, :], turns)
        anchors = load_padded(tally.anchors, tally.n_clusters, rows.n_features, cluster, features)
        turn = tl.min(turns, 1)
        while tl.min(turn) < NONE:
            row = first_row + tl.where(turn < NONE, turn // 2, 0)
            offsets = load_points(rows, row, features) - anchors
            weight = tl.where(turn < NONE, multiplier(tally.weights, row), 0.0)[:, None]
            signed = tl.where(turn[:, None] % 2 == 1, -weight, weight)
            sums += signed * offsets
            squares = tl.sum(offsets * offsets, 1)[:, None]
            ledger += tl.where(entry < 2, signed, weight) * tl.where(entry % 2 == 1, squares, 1.0)
            turn = next_column(turns, turn)
    return sums, ledger


@triton.jit
def store_tally(
    rows: Rows, tally: Tally, cluster: tl.tensor, features: tl.tensor, sums: tl.tensor, ledger: tl.tensor
) -> None:
    """Store a program's sums. The grid's second axis is the part, and its third the chunk of features, of which only
    the first counts the weights.
    """
    part, chunk, entry = tl.program_id(1), tl.program_id(2), tl.arange(0, 4)[None, :]
    exists = cluster[:, None] < tally.n_clusters
    at = (part * tally.n_clusters + cluster[:, None]) * rows.n_features + features[None, :]
    tl.store(tally.sums + at, sums, mask=exists & (features[None, :] < rows.n_features))
    page = (part * tl.num_programs(2) + chunk) * tally.n_clusters + cluster[:, None]
    tl.store(tally.ledgers + 4 * page + entry, tl.where((chunk == 0) | (entry % 2 == 1), ledger, 0.0), mask=exists)


@triton.jit
def _tally(
    rows: Rows, tally: Tally, labels: tl.tensor, ROWS: tl.constexpr, CLUSTERS: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    cluster, features = own_span(0, CLUSTERS).to(tl.int32), own_span(2, DEPTH)
    sums, ledger = tl.zeros((CLUSTERS, DEPTH), tl.float64), tl.zeros((CLUSTERS, 4), tl.float64)
    start = tl.program_id(1) * tally.part_rows
    for first_row in range(start, tl.minimum(start + tally.part_rows, rows.n_rows), ROWS):
        label = tl.load(labels + tl.minimum(first_row + tl.arange(0, ROWS), rows.n_rows - 1))
        sums, ledger = add_moves(rows, tally, first_row, label, cluster, features, sums, ledger)
    store_tally(rows, tally, cluster, features, sums, ledger)


def new_tally(
    gpu: Launcher, rows: Rows, weights: Multipliers, previous: Array, anchors: Array, clusters: int, depth: int
) -> tuple[Tally, tuple[int, int, int]]:
    """Allocate a tally, and return it with a grid whose programs each take `clusters` clusters and `depth` features."""
    n_clusters = anchors.shape[0]
    n_groups, n_chunks = tiles_of(n_clusters, clusters), tiles_of(rows.n_features, depth)
    part_rows = PART_ROWS * max(4, tiles_of(rows.n_rows, PART_ROWS * tiles_of(_PROGRAMS, n_groups * n_chunks)))
    n_parts = tiles_of(rows.n_rows, part_rows)
    sums = gpu.backend.empty((n_parts, n_clusters, rows.n_features))
    ledgers = gpu.backend.empty((n_parts * n_chunks, n_clusters, 4))
    return Tally(weights, previous, anchors, n_clusters, part_rows, sums, ledgers), (n_groups, n_parts, n_chunks)


def merged(gpu: Launcher, tally: Tally) -> tuple[Array, Array]:
    return gpu.backend.xp.sum(tally.sums, axis=0), gpu.backend.xp.sum(tally.ledgers, axis=0)


def tally_moves(
    gpu: Launcher, rows: Rows, weights: Multipliers, previous: Array, labels: Array, anchors: Array
) -> tuple[Array, Array]:
    tally, grid = new_tally(gpu, rows, weights, previous, anchors, 32, 32)
    gpu(_tally, grid, rows, tally, labels, ROWS=PART_ROWS, CLUSTERS=32, DEPTH=32, warps=8)
    return merged(gpu, tally)
