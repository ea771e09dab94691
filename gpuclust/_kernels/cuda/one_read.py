"""This kernel labels the rows straight from X. It serves small shapes, which memory bandwidth limits.

There is no packed copy. The screen is a "tf32x3" product of float32 points, which splits each into a TF32 value and a
remainder and leaves out under 2**-19 |x| |c|. Its 3d terms are added with truncation, by under 2**-22 |x| |c| each.
With the float32 norms and framing, a score is within (4d + 16) 2**-22 (|x|^2 + |c|^2) of the squared distance.
"""

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.engine import NEVER, UNDERFLOW, Framing
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.layout import Labels, Layout, own_fit, previous_labels
from gpuclust._kernels.cuda.nearest import settle_marked
from gpuclust._kernels.cuda.rows import Rows, as_points, load_padded, load_stored
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS

# A fit's centres stay on the chip for these numbers of features and centres.
_SHAPES = ((16, 64), (32, 64), (64, 32))
_ROWS = 64
_PROGRAMS = 2048  # This many programs fill any GPU, and each has enough rows to repay framing the centres.
_ONE = tl.constexpr(4096)  # Each open centre adds this to its number, so that one sum both counts and names them.


def shape_for(n_features: int, n_centers: int) -> tuple[int, int] | None:
    return next((shape for shape in _SHAPES if n_features <= shape[0] and n_centers <= shape[1]), None)


@triton.jit
def framed_tile(rows: Rows, framing: Framing, row: tl.tensor, features: tl.tensor) -> tl.tensor:
    stored = load_stored(rows, row, features)
    origin = tl.load(framing.origin + features, mask=features < rows.n_features, other=0.0)[None, :]
    if framing.narrow != 0:
        framed = stored.to(tl.float32) * tl.load(framing.scale).to(tl.float32) - origin.to(tl.float32)
    else:
        framed = (as_points(rows, row, stored) * tl.load(framing.scale) - origin).to(tl.float32)
    return framed


@triton.jit
def score_bounds(points: tl.tensor, others: tl.tensor, real: tl.tensor, n_features: tl.tensor) -> tl.tuple:
    """Bound the squared distances from framed float32 points to the `real` others, less each point's squared norm.

    The lower and the upper bounds are each good to within the third result, which has an entry for each point.
    """
    error, norms = (4 * n_features + 16).to(tl.float32) * 2.0**-22, tl.sum(others * others, 1)
    products = tl.dot(points, tl.trans(-2 * others), input_precision="tf32x3")
    lower = products + tl.where(real, norms - error * norms, NEVER)[None, :]
    upper = products + tl.where(real, norms + error * norms, NEVER)[None, :]
    return lower, upper, error * tl.sum(points * points, 1) + UNDERFLOW


@triton.jit
def _settle_tile(rows: Rows, first_row: tl.tensor, centers: tl.tensor, marks: tl.tensor, labels: tl.tensor) -> None:
    """Label the rows of a tile that have marks. They are few, so taking 16 at a time spares work and registers."""
    position, counts = tl.arange(0, marks.shape[0])[None, :], (marks != 0).to(tl.int32)
    ranks = tl.where(marks != 0, tl.cumsum(counts) - 1, -1)[None, :]
    for first in range(0, tl.sum(counts), 16):
        taken = ranks == first + tl.arange(0, 16)[:, None]
        place, own = tl.sum(tl.where(taken, position, 0), 1), tl.sum(tl.where(taken, marks[None, :], 0), 1)
        tl.store(labels + place, settle_marked(rows, first_row + place, centers, own), mask=own != 0)


@triton.jit
def _label(
    rows: Rows,
    framing: Framing,
    centers: tl.tensor,
    layout: Layout,
    labels: Labels,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    first, size, first_row, takes_part = own_fit(layout)
    cluster, features, position = tl.arange(0, CLUSTERS), tl.arange(0, DEPTH), tl.arange(0, ROWS)
    centers += first * rows.n_features
    origin = tl.load(framing.origin + features, mask=features < rows.n_features, other=0.0)
    others = load_padded(centers, size, rows.n_features, cluster, features)
    others = (others * tl.load(framing.scale) - origin[None, :]).to(tl.float32)
    for start in range(tl.program_id(0).to(tl.int64) * ROWS, layout.n_rows, tl.num_programs(0).to(tl.int64) * ROWS):
        count, at = tl.minimum(layout.n_rows - start, ROWS).to(tl.int32), tl.program_id(1) * layout.n_rows + start
        exists = position < count
        if takes_part:
            points = framed_tile(rows, framing, first_row + start + tl.minimum(position, count - 1), features)
            lower, upper, slacks = score_bounds(points, others, cluster < size, rows.n_features)
            is_open = lower <= (tl.min(upper, 1) + 2 * slacks)[:, None]
            counted = tl.sum(tl.where(is_open, cluster[None, :] + _ONE, 0), 1)
            undecided = counted // _ONE > 1
            tl.store(labels.found + at + position, counted - _ONE, mask=exists & ~undecided)
            if tl.max(counted) // _ONE > 1:
                marks = tl.sum(tl.where(is_open, tl.full((1, CLUSTERS), 1, tl.int64) << cluster[None, :], 0), 1)
                marks = tl.where(exists & undecided, marks, 0)
                _settle_tile(rows, first_row + start, centers, marks, labels.found + at)
        else:
            tl.store(labels.found + at + position, previous_labels(labels, at + position, exists), mask=exists)


def label(gpu: Launcher, rows: Rows, framing: Framing, centers: Array, layout: Layout, labels: Labels) -> None:
    """Find each row's nearest centre in the fits that take part. The others keep their previous labels."""
    depth, clusters = shape_for(rows.n_features, layout.largest) or (0, 0)
    grid = min(tiles_of(layout.n_rows, _ROWS), tiles_of(_PROGRAMS, layout.n_fits)), layout.n_fits
    tile = {"ROWS": _ROWS, "CLUSTERS": clusters, "DEPTH": depth}
    gpu(_label, grid, rows, framing, centers, layout, labels, **tile, stages=1, registers=ALL_REGISTERS)
