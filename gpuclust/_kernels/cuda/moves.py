"""These kernels update each cluster's sums from the rows that changed cluster, in row order and without atomics.

A program takes a part of the rows and a group of clusters. It lists the moves into and out of its group, and then
picks each cluster's from that list, so that all its lanes add rows to one cluster at a time. A moved row therefore
costs the same few float64 operations for each feature, however many clusters there are and however the rows are sorted.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.layout import Labels, Layout, fit_in, own_fit, previous_labels
from gpuclust._kernels.cuda.rows import Multipliers, Rows, as_points, load_padded, load_stored, multiplier
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS
from gpuclust._kernels.fits import Members, Totals
from gpuclust._kernels.portable import moves as portable

_MAX_TURNOVER = tl.constexpr(portable.MAX_TURNOVER)
_WINDOW = tl.constexpr(1024)  # This many labels or moves are looked through at a time.
_MAX_GROUP = tl.constexpr(32)  # A listed move encodes its row in the part, its cluster in the group, and if it leaves.
_MAX_PART_ROWS = 2**24
# The parts decide the order of the sums, so they depend on the shape alone.
_MAX_PARTS, _MAX_PARTIAL_SUMS, _PART_ROWS_PER_CLUSTER = 256, 2**24, 32
_UNCUT_ROWS_PER_CLUSTER = 256  # Rows up to this many make one part, which needs no second launch to add it to others.
_PROGRAMS = 2048  # This many programs fill any GPU.
_MAX_LISTED = 2**25  # The lists take 16 bytes for each row of each fit, and a launch takes no more fits than make this.


class Parts(NamedTuple):
    """These are the results of `tally_moves` for each part of the rows."""

    sums: Array
    ledgers: Array
    count: int
    n_rows: int


class Running(NamedTuple):
    """These are the results of `tally_moves` added up over all the moves. If `fresh`, they hold nothing yet."""

    sums: Array
    ledger: Array
    anchors: Array
    fresh: bool


class Work(NamedTuple):
    """A launch takes the fits from `first_fit`, with `group_size` clusters in each program."""

    first_fit: int
    group_size: int
    lists: Array
    """Each fit has two lists here, with room for two moves of each row."""
    weights: Multipliers
    weights_per_fit: int
    """Each fit has weights of its own, this far apart, unless this is 0."""


@triton.jit
def _moves(labels: Labels, at: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Return the cluster that each row joins and the one that it leaves, or -1."""
    label, previous = tl.load(labels.found + at, mask=exists, other=-1), previous_labels(labels, at, exists)
    return tl.where(label != previous, label, -1), tl.where(label != previous, previous, -1)


@triton.jit
def _list_group(
    labels: Labels, start: tl.tensor, count: tl.tensor, lowest: tl.tensor, beyond: tl.tensor, listed: tl.tensor
) -> tl.tuple:
    """List a group's moves among `count` labels, after the room that the lower groups need. Return where they lie."""
    window, lower = tl.arange(0, _WINDOW), tl.zeros((_WINDOW,), tl.int32)
    for first in range(0, tl.where(lowest > 0, count, 0), _WINDOW):
        joins, leaves = _moves(labels, start + first + window, first + window < count)
        lower += ((joins >= 0) & (joins < lowest)).to(tl.int32) + ((leaves >= 0) & (leaves < lowest)).to(tl.int32)
    head = tl.sum(lower)
    tail = head
    for first in range(0, count, _WINDOW):
        joins, leaves = _moves(labels, start + first + window, first + window < count)
        joining, leaving = (joins >= lowest) & (joins < beyond), (leaves >= lowest) & (leaves < beyond)
        counts, codes = joining.to(tl.int32) + leaving.to(tl.int32), (first + window) * _MAX_GROUP - lowest
        ends = tail + tl.cumsum(counts)
        tl.store(listed + (ends - counts), 2 * (codes + joins), mask=joining)
        tl.store(listed + (ends - 1), 2 * (codes + leaves) + 1, mask=leaving)
        tail += tl.sum(counts)
    tl.debug_barrier()
    return head, tail


@triton.jit
def _pick_cluster(listed: tl.tensor, count: tl.tensor, member: tl.tensor, picked: tl.tensor) -> tl.tensor:
    """Copy one cluster's moves from its group's list, and count them."""
    window, n_picked = tl.arange(0, _WINDOW // 4), 0
    for first in range(0, count, _WINDOW // 4):
        codes = tl.load(listed + first + window, mask=first + window < count, other=0)
        own = (first + window < count) & ((codes >> 1) % _MAX_GROUP == member)
        tl.store(picked + (n_picked + tl.cumsum(own.to(tl.int32)) - 1), codes, mask=own)
        n_picked += tl.sum(own.to(tl.int32))
    tl.debug_barrier()
    return n_picked


@triton.jit
def _sum_moves(
    rows: Rows,
    first_row: tl.tensor,
    weights: Multipliers,
    picked: tl.tensor,
    count: tl.tensor,
    anchor: tl.tensor,
    out: tl.tensor,
    ledger: tl.tensor,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Store the sums and the ledger of one cluster's moves. `weights` begin at `first_row`."""
    lane = tl.arange(0, LANES)
    squares, square_turnover = tl.zeros((LANES, DEPTH), tl.float64), tl.zeros((LANES, DEPTH), tl.float64)
    mass, mass_turnover = tl.zeros((LANES,), tl.float64), tl.zeros((LANES,), tl.float64)
    for chunk in range(0, rows.n_features, DEPTH):
        features, sums = chunk + tl.arange(0, DEPTH), tl.zeros((LANES, DEPTH), tl.float64)
        origin = tl.load(anchor + features, mask=features < rows.n_features, other=0.0)[None, :]
        mass, mass_turnover = tl.zeros((LANES,), tl.float64), tl.zeros((LANES,), tl.float64)
        for first in range(0, count, LANES):
            codes = tl.load(picked + tl.minimum(first + lane, count - 1))
            place = (codes >> 1) // _MAX_GROUP
            weight = tl.where(first + lane < count, multiplier(weights, place), 0.0)
            signed, row = tl.where(codes % 2 == 1, -weight, weight), first_row + place
            offsets = as_points(rows, row, load_stored(rows, row, features)) - origin
            terms = signed[:, None] * offsets
            sums += terms
            squares = tl.fma(terms, offsets, squares)
            square_turnover = tl.fma(tl.abs(terms), tl.abs(offsets), square_turnover)
            mass, mass_turnover = mass + signed, mass_turnover + weight
        tl.store(out + features, tl.sum(sums, 0), mask=features < rows.n_features)
    tl.store(ledger, tl.sum(mass))
    tl.store(ledger + 1, tl.sum(squares))
    tl.store(ledger + 2, tl.sum(mass_turnover))
    tl.store(ledger + 3, tl.sum(square_turnover))


@triton.jit
def _add_parts(
    matrices: tl.tensor, n_parts: tl.tensor, stride: tl.tensor, width: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """Add up the first `width` entries of `n_parts` vectors that lie `stride` apart."""
    part, total = tl.arange(0, 16), tl.zeros((16, columns.shape[0]), tl.float64)
    for first in range(0, n_parts, 16):
        total += load_padded(matrices, n_parts, stride, first + part, tl.where(columns < width, columns, stride))
    return tl.sum(total, 0)


@triton.jit
def _update_cluster(
    parts: Parts,
    n_parts: tl.tensor,
    running: Running,
    totals: Totals,
    cluster: tl.tensor,
    n_clusters: tl.tensor,
    n_features: tl.tensor,
) -> None:
    """Do `update_totals` for one cluster."""
    entry, first, kept = tl.arange(0, 4), cluster * n_features, 1 - running.fresh
    ledger = tl.load(running.ledger + 4 * cluster + entry, mask=entry < 4 * kept, other=0.0)
    ledger += _add_parts(parts.ledgers + 4 * cluster, n_parts, 4 * n_clusters, 4, entry)
    weight, squares = tl.sum(tl.where(entry == 0, ledger, 0.0)), tl.sum(tl.where(entry == 1, ledger, 0.0))
    turnover, square_turnover = tl.sum(tl.where(entry == 2, ledger, 0.0)), tl.sum(tl.where(entry == 3, ledger, 0.0))
    unreliable = turnover >= _MAX_TURNOVER * weight
    products, moved = tl.zeros((32,), tl.float64), tl.zeros((32,), tl.int32)
    for chunk in range(0, n_features, 32):
        features = chunk + tl.arange(0, 32)
        exists = features < n_features
        sums = tl.load(running.sums + first + features, mask=features < n_features * kept, other=0.0)
        sums += _add_parts(parts.sums + first, n_parts, n_clusters * n_features, n_features, features)
        anchor = tl.load(running.anchors + first + features, mask=exists, other=0.0)
        offsets = tl.where(unreliable, 0.0, sums / weight)
        tl.debug_barrier()  # Several warps hold each sum, and all must have read it before one overwrites it.
        tl.store(running.sums + first + features, sums, mask=exists)
        tl.store(totals.means + first + features, offsets + anchor, mask=exists)
        products, moved = products + offsets * sums, moved | (offsets + anchor != anchor).to(tl.int32)
    scatter = squares - tl.sum(products)
    blurred = (square_turnover > _MAX_TURNOVER * scatter) & ((square_turnover != squares) | (tl.max(moved) > 0))
    tl.store(running.ledger + 4 * cluster + entry, ledger)
    tl.store(totals.weights + cluster, tl.where(unreliable, 0.0, weight))
    tl.store(totals.scatters + cluster, tl.maximum(scatter, 0.0))
    tl.store(totals.stale + cluster, tl.where(unreliable, turnover > 0, blurred).to(tl.int32))


@triton.jit
def _tally(
    rows: Rows,
    layout: Layout,
    labels: Labels,
    work: Work,
    parts: Parts,
    running: Running,
    totals: Totals,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    fit, part, n_features = work.first_fit + tl.program_id(1), tl.program_id(2), rows.n_features
    first, size, first_row, takes_part = fit_in(layout, fit)
    lowest, start = (tl.program_id(0) * work.group_size).to(tl.int32), part * parts.n_rows
    beyond = tl.minimum(lowest + work.group_size.to(tl.int32), size)
    if takes_part & (lowest < size):
        listed = work.lists + 4 * tl.program_id(1) * layout.n_rows + 2 * start
        count = tl.minimum(parts.n_rows, layout.n_rows - start).to(tl.int32)
        head, tail = _list_group(labels, fit * layout.n_rows + start, count, lowest, beyond, listed)
        picked = listed + 2 * layout.n_rows + head
        first_weight = tl.where(work.weights_per_fit != 0, fit * work.weights_per_fit, first_row) + start
        weights = Multipliers(work.weights.data + first_weight * work.weights.step, work.weights.step)
        for cluster in range(lowest, beyond):
            n_picked = _pick_cluster(listed + head, tail - head, cluster - lowest, picked)
            anchor, at = running.anchors + (first + cluster) * n_features, part * layout.n_clusters + first + cluster
            sums, ledger = parts.sums + at * n_features, parts.ledgers + 4 * at
            _sum_moves(rows, first_row + start, weights, picked, n_picked, anchor, sums, ledger, LANES, DEPTH)
            tl.debug_barrier()
    if parts.count == 1:
        for cluster in range(lowest, beyond):
            _update_cluster(
                parts, takes_part.to(tl.int32), running, totals, first + cluster, layout.n_clusters, n_features
            )


@triton.jit
def _update(layout: Layout, n_features: tl.tensor, parts: Parts, running: Running, totals: Totals) -> None:
    first, size, _, takes_part = own_fit(layout)
    if tl.program_id(0) < size:
        n_parts = tl.where(takes_part, parts.count, 0)
        _update_cluster(parts, n_parts, running, totals, first + tl.program_id(0), layout.n_clusters, n_features)


def _part_rows(layout: Layout, n_features: int) -> int:
    mean_size = layout.n_clusters // layout.n_fits
    if layout.n_rows <= min(_UNCUT_ROWS_PER_CLUSTER * mean_size, 16 * _WINDOW.value):
        return layout.n_rows
    most_parts = max(1, min(_MAX_PARTS, _MAX_PARTIAL_SUMS // (layout.n_clusters * n_features)))
    wanted = max(_PART_ROWS_PER_CLUSTER * mean_size, tiles_of(layout.n_rows, most_parts))
    return min(int(_WINDOW.value) * tiles_of(wanted, _WINDOW.value), _MAX_PART_ROWS)


def tally(
    gpu: Launcher, rows: Rows, weights: Multipliers, per_fit: bool, layout: Layout, labels: Array, members: Members
) -> tuple[Members, Totals]:
    """Move the rows from the labels of `members` to `labels`. With `per_fit`, each fit has a row of `weights`."""
    backend, xp, shape, k = gpu.backend, gpu.backend.xp, members.anchors.shape, layout.n_clusters
    part_rows, fresh = _part_rows(layout, shape[1]), members.labels is None
    n_parts = tiles_of(layout.n_rows, part_rows)
    parts = Parts(backend.empty((n_parts, *shape)), backend.empty((n_parts, k, 4)), n_parts, part_rows)
    sums, ledger = (backend.empty(shape), backend.empty((k, 4))) if fresh else (members.sums, members.ledger)
    running = Running(sums, ledger, members.anchors, fresh)
    totals = Totals(backend.empty(k), backend.empty(shape), backend.empty(k), backend.empty(k, xp.int32))
    moves = Labels(labels if fresh else members.labels, not fresh, labels)
    group_size, depth = min(tiles_of(k * n_parts, _PROGRAMS), _MAX_GROUP.value), 4 if shape[1] <= 10 else 32
    for fits in spans(layout.n_fits, max(1, _MAX_LISTED // layout.n_rows)):
        lists = backend.empty((fits.stop - fits.start, 4 * layout.n_rows), xp.int32)
        work = Work(fits.start, group_size, lists, weights, per_fit * layout.n_rows)
        grid = tiles_of(layout.largest, group_size), fits.stop - fits.start, n_parts
        args = rows, layout, moves, work, parts, running, totals
        gpu(_tally, grid, *args, LANES=512 // depth, DEPTH=depth, stages=1, registers=ALL_REGISTERS)
    if n_parts > 1:
        gpu(_update, (layout.largest, layout.n_fits), layout, shape[1], parts, running, totals)
    return Members(members.anchors, labels, sums, ledger), totals
