"""These kernels sum the moments of EM. They subtract an anchor first, so an offset costs no digits."""

from itertools import accumulate
from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.quads import Quads, add_product, depth_for, load_quads

STRETCH = 256
"""The rows are cut into parts at multiples of this."""
_STRETCH = tl.constexpr(STRETCH)  # Products take this many rows in the working dtype before they join a float64 sum.
_TERMS = tl.constexpr(64)  # Each thread's running sum takes this many terms before it does.
_PROGRAMS = 4096  # This many programs fill any GPU. The number is fixed, because it decides the order of the sums.
_SOME = 4  # One read of the rows serves this many diagonal components.


class Sums(NamedTuple):
    """These are the sums of w, w y and w y y', where y = x - anchor, for each part of the rows.

    A part has one row of `data`, in which the masses start at 0, and the others at `firsts` and `seconds`.
    """

    data: Array
    width: int
    firsts: int
    seconds: int
    part_rows: int
    n_components: int
    n_features: int


@triton.jit
def _add_to(at: tl.tensor, addends: tl.tensor, inside: tl.tensor) -> None:
    tl.store(at, tl.load(at, mask=inside, other=0.0) + addends.to(tl.float64), mask=inside)


@triton.jit
def _diagonal_sums(
    X: Quads,
    responsibilities: tl.tensor,
    anchors: tl.tensor,
    out: Sums,
    ROWS: tl.constexpr,
    SOME: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Sum the diagonal moments. Tiles have the axes (row, component, feature)."""
    d, chunks, part = out.n_features, tl.cdiv(out.n_features, DEPTH), tl.program_id(1)
    component = (tl.program_id(0) // chunks * SOME + tl.arange(0, SOME))[None, :, None]
    feature = (tl.program_id(0) % chunks * DEPTH + tl.arange(0, DEPTH))[None, None, :]
    entry, real = component * d + feature, component < out.n_components
    anchor, inside = tl.load(anchors + entry, mask=real & (feature < d), other=0.0), real & (feature < d)
    own, stop = out.data + part * out.width, tl.minimum((part + 1) * out.part_rows, X.n_rows)
    for start in range(part * out.part_rows, stop, _TERMS * ROWS):
        masses, firsts = tl.zeros((ROWS, SOME, 1), anchor.dtype), tl.zeros((ROWS, SOME, DEPTH), anchor.dtype)
        seconds = tl.zeros_like(firsts)
        for top in range(start, tl.minimum(start + _TERMS * ROWS, stop), ROWS):
            row = (top + tl.arange(0, ROWS))[:, None, None]
            shares = tl.load(responsibilities + component * X.n_rows + row, mask=real & (row < stop), other=0.0)
            offsets = load_quads(X, row, feature) - anchor
            weighted = offsets * shares
            masses, firsts, seconds = masses + shares, firsts + weighted, tl.fma(weighted, offsets, seconds)
        tl.debug_barrier()
        if tl.program_id(0) % chunks == 0:
            _add_to(own + component, tl.sum(masses, 0, keep_dims=True), real)
        _add_to(own + out.firsts + entry, tl.sum(firsts, 0, keep_dims=True), inside)
        _add_to(own + out.seconds + entry, tl.sum(seconds, 0, keep_dims=True), inside)


@triton.jit
def _full_sums(
    X: Quads, responsibilities: tl.tensor, anchors: tl.tensor, out: Sums, ROWS: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    """Sum the full moments. Each program takes one square of one matrix, and squares above the diagonal stay zero."""
    d, chunks, part = out.n_features, tl.cdiv(out.n_features, DEPTH), tl.program_id(1)
    component, square = tl.program_id(0) // (chunks * chunks), tl.program_id(0) % (chunks * chunks)
    if square % chunks <= square // chunks:
        dtype: tl.constexpr = X.data.dtype.element_ty
        down, across = square // chunks * DEPTH + tl.arange(0, DEPTH), square % chunks * DEPTH + tl.arange(0, DEPTH)
        anchor_down = tl.load(anchors + component * d + down[None, :], mask=down[None, :] < d, other=0.0)
        anchor_across = tl.load(anchors + component * d + across[None, :], mask=across[None, :] < d, other=0.0)
        mass, first_sums = tl.zeros((), tl.float64), tl.zeros((DEPTH,), tl.float64)
        second_sums, stop = tl.zeros((DEPTH, DEPTH), tl.float64), tl.minimum((part + 1) * out.part_rows, X.n_rows)
        own_shares = responsibilities + component * X.n_rows
        for start in range(part * out.part_rows, stop, _STRETCH):
            firsts, seconds = tl.zeros((ROWS, DEPTH), dtype), tl.zeros((DEPTH, DEPTH), dtype)
            for top in range(start, tl.minimum(start + _STRETCH, stop), ROWS):
                row = (top + tl.arange(0, ROWS))[:, None]
                shares = tl.load(own_shares + row, mask=row < stop, other=0.0)
                weighted = (load_quads(X, row, down[None, :]) - anchor_down) * shares
                offsets = load_quads(X, row, across[None, :]) - anchor_across
                firsts, seconds = firsts + weighted, add_product(weighted.T, offsets, seconds)
            stretch = start + tl.arange(0, _STRETCH)
            mass += tl.sum(tl.load(own_shares + stretch, mask=stretch < stop, other=0.0)).to(tl.float64)
            first_sums += tl.sum(firsts, 0).to(tl.float64)
            second_sums += seconds.to(tl.float64)
        own, inside = out.data + part * out.width, (down[:, None] < d) & (across[None, :] < d)
        if square % chunks == 0:
            _add_to(own + component, mass, square == 0)
            _add_to(own + out.firsts + component * d + down, first_sums, down < d)
        _add_to(own + out.seconds + (component * d + down[:, None]) * d + across[None, :], second_sums, inside)


class MomentSums:
    """This adds up moments about `anchors`, over chunks of at most `n_rows` rows, with one launch for each."""

    def __init__(self, gpu: Launcher, n_rows: int, anchors: Array, full: bool) -> None:
        self._gpu, self._anchors, self._full, (k, d) = gpu, anchors, full, anchors.shape
        chunks = tiles_of(d, depth_for(d))
        self._per_part = k * chunks * chunks if full else tiles_of(k, _SOME) * chunks
        part_rows = STRETCH * tiles_of(n_rows, STRETCH * tiles_of(_PROGRAMS, self._per_part))
        # Even offsets keep each total on a 16-byte boundary, so that a later kernel can read it without a copy.
        firsts, seconds = accumulate(size + size % 2 for size in (k, k * d))
        width = seconds + k * d * (d if full else 1)
        data = gpu.backend.full((tiles_of(n_rows, part_rows), width), 0.0)
        self._sums = Sums(data, width, firsts, seconds, part_rows, k, d)

    def add(self, X: Quads, responsibilities: Array) -> None:
        """Add the rows X, with their weighted responsibilities of shape (n_components, n_rows)."""
        grid, depth = (self._per_part, tiles_of(X.n_rows, self._sums.part_rows)), depth_for(self._sums.n_features)
        args = grid, X, responsibilities, self._anchors, self._sums
        if self._full:
            # Each warp takes sixteen rows of a TF32 product, so more warps would only repeat each other's work.
            warps, n_rows = (depth // 16, 512 // depth) if X.data.itemsize == 4 else (4, 32)
            self._gpu(_full_sums, *args, ROWS=n_rows, DEPTH=depth, warps=warps, stages=1, registers=255)
        else:
            self._gpu(_diagonal_sums, *args, ROWS=512 // depth, SOME=_SOME, DEPTH=depth)

    def totals(self) -> tuple[Array, Array, Array]:
        """Return the float64 masses, first moments and second moments, which are right in their lower triangles."""
        xp, sums, (k, d) = self._gpu.backend.xp, self._sums, self._anchors.shape
        total = xp.sum(sums.data, axis=0)
        firsts, seconds = total[sums.firsts : sums.firsts + k * d], total[sums.seconds :]
        return total[:k], xp.reshape(firsts, (k, d)), xp.reshape(seconds, (k, d, d) if self._full else (k, d))
