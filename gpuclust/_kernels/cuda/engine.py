"""This distance engine packs points as float16, and bounds tiles of their squared distances on tensor cores.

A framed point p is stored as p' = step * codes, and its rounding error e = |p - p'| is measured. For any t > 0,

    2 |x.c - x'.c'| <= 2 e_x |c| + 2 |x'| e_c <= (e_x^2 / t + t |x'|^2) + (e_c^2 / t + t |c|^2)

so each point can carry its own part of the error; t is the usual size of e / |p|, where this is tightest. Tensor
cores multiply exactly but truncate as they add, by under 2**-22 |x'| |c'| for each term, and the float32 steps around
the product cost under 2**-20 of the squared norms. With all that as each point's `slack`, low = |p|^2 - slack and
gap = 2 slack, the squared distance D obeys

    L <= D <= L + gap_x + gap_c,    where    L = low_x + low_c - 2 x'.c'

Up to ten features, the padding has room for each code's remainder r as a second float16. Rows of (code, r, code) times
rows of (code, code, r) then leave out only r_x.r_c, which adds |r|^2 to the slack, and t falls from 2**-12 to 2**-22.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Rows, load_points, multipliers, own_span, rows_of
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS, MAX_SIDE

NEVER = tl.constexpr(2.0**120)
"""Padding gets this bound, which is above any real one."""
UNDERFLOW = tl.constexpr(2.0**-100)
LEFT, RIGHT = 1, 2
"""A product takes one side of each kind. The number says which third of a short point holds its remainders."""
PACKING = {"ROWS": 32, "warps": 8, "registers": ALL_REGISTERS}
"""A program packs this many rows."""
_FEW_FEATURES = tl.constexpr(10)
_SAMPLED = tl.constexpr(64)


class Framing(NamedTuple):
    """A point p is screened as `p * scale - origin`, whose coordinates are below 2**41."""

    scale: Array
    origin: Array
    narrow: bool


class Packed(NamedTuple):
    codes: Array
    steps: Array
    lows: Array
    gaps: Array
    n_points: int
    width: int
    """This is the width of `codes`, which is 32 or a multiple of 64."""


@triton.jit
def load_framed(rows: Rows, framing: Framing, row: tl.tensor, features: tl.tensor) -> tl.tensor:
    origin = tl.load(framing.origin + features, mask=features < rows.n_features, other=0.0)
    return load_points(rows, row, features) * tl.load(framing.scale) - origin[None, :]


@triton.jit
def _frame(rows: Rows, exponent: tl.tensor, framing: Framing) -> None:
    """Choose the origin: in each column, the mean of a sample less the values that lie far from the rest."""
    features, scale = own_span(0, 32), ((exponent + 1023) << 52).to(tl.float64, bitcast=True)
    sample = load_points(rows, tl.arange(0, _SAMPLED) * rows.n_rows // _SAMPLED, features) * scale
    origin, kept = tl.sum(sample, 0) / _SAMPLED, tl.full(sample.shape, 1.0, tl.float64)
    for _ in range(3):
        offsets = sample - origin[None, :]
        usual = tl.sum(kept * tl.abs(offsets), 0) / tl.sum(kept, 0)
        kept = tl.where(tl.abs(offsets) <= 2 * usual[None, :], kept, 0.0)
        origin = tl.sum(kept * sample, 0) / tl.sum(kept, 0)
    origin += tl.sum(kept * (sample - origin[None, :]), 0) / tl.sum(kept, 0)
    origin = tl.where(framing.narrow != 0, origin.to(tl.float32).to(tl.float64), origin)
    tl.store(framing.origin + features, origin, mask=features < rows.n_features)
    tl.store(framing.scale, scale)


def framing_of(block: Block) -> Framing:
    """Choose a frame as `frame_of` does, in one launch."""
    backend, exponent = block.backend, 40 - math.frexp(block.magnitude)[1]
    narrow = block.values.dtype == backend.xp.float32 and block.factors is None and abs(exponent) < 126
    framing = Framing(backend.empty(1), backend.empty(block.n_features), narrow)
    Launcher(backend)(_frame, (tiles_of(block.n_features, 32),), block.derived(rows_of), exponent, framing, warps=8)
    return framing


@triton.jit
def pack_tile(
    rows: Rows, framing: Framing, row: tl.tensor, real: tl.tensor, side: tl.tensor, out: Packed, point: tl.tensor
) -> None:
    """Pack existing rows as the points with these numbers. Those that are not `real` are padding."""
    column, short = tl.arange(0, 32), rows.n_features <= _FEW_FEATURES
    third = tl.where(short, column // _FEW_FEATURES, 0)
    features = tl.where(third < 3, column - third * _FEW_FEATURES, _FEW_FEATURES)
    peaks = tl.full(row.shape, 2.0**-46, tl.float64)
    for first in range(0, rows.n_features, 32):
        peaks = tl.maximum(peaks, tl.max(tl.abs(load_framed(rows, framing, row, first + features)), 1))
    steps = (peaks * 2.0**-14).to(tl.float32)
    step = steps.to(tl.float64)[:, None]
    per_step = 1.0 / step
    t, n_terms = tl.where(short, 2.0**-22, 2.0**-12), tl.where(short, 3, 1) * rows.n_features
    norms, slacks = tl.zeros(row.shape, tl.float64), tl.zeros(row.shape, tl.float64)
    for first in range(0, out.width, 32):
        framed = load_framed(rows, framing, row, first + features)
        codes = (framed * per_step).to(tl.float32).to(tl.float16)
        errors = framed - codes.to(tl.float32).to(tl.float64) * step
        remainders = tl.where(short, (errors * per_step).to(tl.float32), 0.0).to(tl.float16)
        kept = remainders.to(tl.float32).to(tl.float64) * step
        errors -= kept
        norms += tl.sum(tl.where(third[None, :] == 0, framed * framed, 0.0), 1)
        slacks += tl.sum(tl.where(third[None, :] == 0, errors * errors * (1.0 / t) + kept * kept, 0.0), 1)
        at = out.codes + point[:, None] * out.width + (first + column)[None, :]
        tl.store(at, tl.where(third[None, :] == side, remainders, codes))
    slacks = (slacks + (t + n_terms * 2.0**-22 + 2.0**-20) * norms) * 1.01 + UNDERFLOW
    tl.store(out.steps + point, steps)
    tl.store(out.lows + point, tl.where(real, (norms - slacks).to(tl.float32), NEVER))
    tl.store(out.gaps + point, (2 * slacks).to(tl.float32))


@triton.jit
def _pack(rows: Rows, framing: Framing, start: tl.tensor, side: tl.tensor, out: Packed, ROWS: tl.constexpr) -> None:
    point = own_span(0, ROWS)
    pack_tile(rows, framing, start + tl.minimum(point, out.n_points - 1), point < out.n_points, side, out, point)


def packed_width(n_features: int) -> int:
    return 32 if n_features <= 32 else 64 * tiles_of(n_features, 64)


def new_packed(gpu: Launcher, n_points: int, n_features: int) -> Packed:
    backend, padded, width = gpu.backend, MAX_SIDE * tiles_of(n_points, MAX_SIDE), packed_width(n_features)
    steps, lows, gaps = (backend.empty(padded, backend.xp.float32) for _ in range(3))
    return Packed(gpu.halves((padded, width)), steps, lows, gaps, n_points, width)


def pack(gpu: Launcher, rows: Rows, framing: Framing, side: int, span: slice) -> Packed:
    out = new_packed(gpu, span.stop - span.start, rows.n_features)
    gpu(_pack, (out.steps.shape[0] // PACKING["ROWS"],), rows, framing, span.start, side, out, **PACKING)
    return out


def points_like(gpu: Launcher, like: Rows, points: Array) -> Rows:
    """Describe float64 `points` that will be compared with the rows `like`."""
    return like._replace(data=points, factors=multipliers(gpu, None), n_rows=points.shape[0])


def pack_points(gpu: Launcher, like: Rows, framing: Framing, side: int, points: Array) -> Packed:
    return pack(gpu, points_like(gpu, like, points), framing, side, slice(0, points.shape[0]))


def depth_for(width: int, whole_up_to: int) -> dict[str, int]:
    """Choose the constants for `lower_bounds`. Short points are multiplied whole, and others 64 features at a time."""
    return {"DEPTH": width, "WHOLE": True} if width <= whole_up_to else {"DEPTH": 64, "WHOLE": False}


@triton.jit
def _codes(side: Packed, point: tl.tensor, first: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    width = side.width // DEPTH * DEPTH  # This tells the compiler that the rows are aligned.
    return tl.load(side.codes + point[:, None] * width + (first + tl.arange(0, DEPTH))[None, :])


@triton.jit
def load_tile(left: Packed, point: tl.tensor, DEPTH: tl.constexpr) -> tl.tuple:
    """Load some points of the left side, which stay in registers while they are compared with tiles of the right."""
    return point, _codes(left, point, 0, DEPTH), -2 * tl.load(left.steps + point), tl.load(left.lows + point)


@triton.jit
def lower_bounds(
    left: Packed, tile: tl.tuple, right: Packed, other: tl.tensor, DEPTH: tl.constexpr, WHOLE: tl.constexpr
) -> tl.tensor:
    """Compute the lower bound L between each of the tile's points and each of the `other` points."""
    point, codes, steps, lows = tile
    if WHOLE:
        products = tl.dot(codes, tl.trans(_codes(right, other, 0, DEPTH)))
    else:
        products = tl.zeros((point.shape[0], other.shape[0]), tl.float32)
        for chunk in range(tl.cast(left.width // DEPTH, tl.int32)):
            ours, theirs = _codes(left, point, chunk * DEPTH, DEPTH), _codes(right, other, chunk * DEPTH, DEPTH)
            products = tl.dot(ours, tl.trans(theirs), products)
    products *= tl.load(right.steps + other)[None, :]
    return tl.fma(products, steps[:, None], tl.load(right.lows + other)[None, :]) + lows[:, None]
