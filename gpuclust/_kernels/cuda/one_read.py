"""This kernel labels and tallies the rows in one read of X. It serves small shapes, which memory bandwidth limits.

There is no packed copy. The screen is a "tf32x3" product of float32 points, which splits each into a TF32 value and a
remainder and leaves out under 2**-19 |x| |c|. Its 3d terms are added with truncation, by under 2**-22 |x| |c| each.
With the float32 norms and framing, a score is within (4d + 16) 2**-22 (|x|^2 + |c|^2) of the squared distance.
"""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.engine import NEVER, UNDERFLOW, Framing, load_framed
from gpuclust._kernels.cuda.exact import NONE
from gpuclust._kernels.cuda.launcher import Launcher
from gpuclust._kernels.cuda.moves import Tally, add_moves, merged, new_tally, store_tally
from gpuclust._kernels.cuda.nearest import no_candidates, offer, settle_held
from gpuclust._kernels.cuda.rows import Multipliers, Rows, load_padded

# The sums for these numbers of features and centres fit in registers.
_SHAPES = ((32, 32), (16, 64), (128, 16), (64, 64))


def shape_for(n_features: int, n_centers: int) -> tuple[int, int] | None:
    return next((shape for shape in _SHAPES if n_features <= shape[0] and n_centers <= shape[1]), None)


@triton.jit
def framed_tile(
    rows: Rows, framing: Framing, first_row: tl.tensor, position: tl.tensor, features: tl.tensor
) -> tl.tensor:
    if framing.narrow != 0:
        exists, within = (
            features < rows.n_features,
            position[:, None] * tl.cast(rows.n_features, tl.int32) + features[None, :],
        )
        stored = tl.load(rows.data + first_row * rows.n_features + within, mask=exists[None, :], other=0.0)
        origin = tl.load(framing.origin + features, mask=exists, other=0.0).to(tl.float32)
        framed = stored.to(tl.float32) * tl.load(framing.scale).to(tl.float32) - origin[None, :]
    else:
        framed = load_framed(rows, framing, first_row + position, features).to(tl.float32)
    return framed


@triton.jit
def score_bounds(points: tl.tensor, others: tl.tensor, n_features: tl.tensor) -> tl.tuple:
    """Compute lower and upper bounds on the squared distances between framed float32 points."""
    norms = tl.sum(points * points, 1)[:, None] + tl.sum(others * others, 1)[None, :]
    scores = norms - 2 * tl.dot(points, tl.trans(others), input_precision="tf32x3")
    slacks = norms * ((4 * n_features + 16).to(tl.float32) * 2.0**-22) + UNDERFLOW
    return scores - slacks, scores + slacks


@triton.jit
def _reassign(
    rows: Rows,
    framing: Framing,
    centers: tl.tensor,
    tally: Tally,
    tallied: tl.tensor,
    labels: tl.tensor,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    cluster, features, position = tl.arange(0, CLUSTERS), tl.arange(0, DEPTH), tl.arange(0, ROWS)
    real = cluster[None, :] < tally.n_clusters
    origin = tl.load(framing.origin + features, mask=features < rows.n_features, other=0.0)
    others = load_padded(centers, tally.n_clusters, rows.n_features, cluster, features)
    others = (others * tl.load(framing.scale) - origin[None, :]).to(tl.float32)
    sums, ledger = tl.zeros((CLUSTERS, DEPTH), tl.float64), tl.zeros((CLUSTERS, 4), tl.float64)
    start = tl.program_id(1) * tally.part_rows
    for first_row in range(start, tl.minimum(start + tally.part_rows, rows.n_rows), ROWS):
        existing = tl.minimum(position, tl.minimum(rows.n_rows - first_row, ROWS).to(tl.int32) - 1)
        lower, upper = score_bounds(framed_tile(rows, framing, first_row, existing, features), others, rows.n_features)
        is_open = real & (lower <= tl.min(tl.where(real, upper, NEVER), 1)[:, None])
        candidates = tl.where(is_open, cluster[None, :], NONE)
        label = tl.min(candidates, 1)
        undecided = tl.sum(is_open.to(tl.int32), 1) > 1
        if tl.max(undecided.to(tl.int32)) > 0:
            reduced, settled, held = no_candidates(ROWS)
            candidates = tl.where(undecided[:, None], candidates, NONE)
            reduced, settled, held = offer(rows, first_row + existing, centers, candidates, reduced, settled, held)
            reduced, settled, held = settle_held(rows, first_row + existing, centers, reduced, settled, held)
            label = tl.where(undecided, settled, label)
        tl.store(labels + first_row + position, label, mask=position == existing)
        if tallied != 0:
            sums, ledger = add_moves(rows, tally, first_row, label, cluster, features, sums, ledger)
    store_tally(rows, tally, cluster, features, sums, ledger)


def reassign(
    gpu: Launcher,
    rows: Rows,
    framing: Framing,
    weights: Multipliers,
    centers: Array,
    previous: Array | None,
    anchors: Array,
) -> tuple[Array, Array, Array]:
    """Return the labels, and what `tally_moves` gives for them, which is all zeros if `previous` is None."""
    depth, clusters = shape_for(rows.n_features, centers.shape[0]) or (0, 0)
    labels = gpu.backend.empty(rows.n_rows, gpu.backend.xp.int32)
    tally, grid = new_tally(gpu, rows, weights, labels if previous is None else previous, anchors, clusters, depth)
    args = rows, framing, centers, tally, previous is not None, labels
    gpu(_reassign, grid, *args, ROWS=64, CLUSTERS=clusters, DEPTH=depth, warps=4 if depth < 64 else 8)
    return labels, *merged(gpu, tally)
