"""These kernels do the bookkeeping of k-means on stacked centres, as `_kernels/steps.py` describes."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels import fits
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.layout import Layout, own_fit
from gpuclust._kernels.cuda.rows import load_padded, own_span
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS
from gpuclust._kernels.fits import Blend, Step, Totals

MAX_MERGED = tl.constexpr(256)
"""The costs of merges have a kernel for fits of up to this many clusters. Larger ones need a screened search."""
_TILE, _DEPTH = tl.constexpr(8), tl.constexpr(64)  # A program takes this many clusters, and features at a time.
_N_PARTNERS = tl.constexpr(fits.N_PARTNERS)


class Shape(NamedTuple):
    n_clusters: int
    n_features: int
    resolution: int
    """These are the bits of the block's resolution."""


def bits_of(number: float) -> int:
    """Pass a float64 to a kernel, which takes only integers and arrays. `from_bits` restores it."""
    return int(struct.unpack("q", struct.pack("d", number))[0])


@triton.jit
def from_bits(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def _load(matrix: tl.tensor, shape: Shape, cluster: tl.tensor, first: tl.tensor) -> tl.tensor:
    return load_padded(matrix, shape.n_clusters, shape.n_features, cluster, first + tl.arange(0, _DEPTH))


@triton.jit
def _store(matrix: tl.tensor, shape: Shape, cluster: tl.tensor, first: tl.tensor, tile: tl.tensor) -> None:
    features = first + tl.arange(0, _DEPTH)[None, :]
    inside = (cluster[:, None] < shape.n_clusters) & (features < shape.n_features)
    tl.store(matrix + cluster[:, None] * shape.n_features + features, tile, mask=inside)


@triton.jit
def _twice(shape: Shape) -> Shape:
    return Shape(2 * shape.n_clusters, shape.n_features, shape.resolution)


@triton.jit
def _to_directions(means: tl.tensor, centers: tl.tensor, shape: Shape, cluster: tl.tensor, out: tl.tensor) -> tl.tensor:
    """Store the directions of `means`, which may be `out` itself, and return their squared distances from `centers`."""
    tl.debug_barrier()
    lengths, moves = tl.zeros((_TILE,), tl.float64), tl.zeros((_TILE,), tl.float64)
    for first in range(0, shape.n_features, _DEPTH):
        own = _load(means, shape, cluster, first)
        lengths += tl.sum(own * own, 1)
    divisors = tl.where(lengths > 0, tl.sqrt(lengths), 1.0)[:, None]
    for first in range(0, shape.n_features, _DEPTH):
        steps = _load(means, shape, cluster, first) / divisors - _load(centers, shape, cluster, first)
        moves += tl.sum(steps * steps, 1)
    moved = (lengths > 0) & (moves > from_bits(shape.resolution))
    for first in range(0, shape.n_features, _DEPTH):
        units = _load(means, shape, cluster, first) / divisors
        tl.debug_barrier()
        _store(out, shape, cluster, first, tl.where(moved[:, None], units, _load(centers, shape, cluster, first)))
    tl.debug_barrier()
    return tl.where(moved, moves, 0.0)


@triton.jit
def _directions(shape: Shape, centers: tl.tensor, means: tl.tensor, out: tl.tensor) -> None:
    _to_directions(means, centers, shape, own_span(0, _TILE), out)


@triton.jit
def _step(
    shape: Shape, centers: tl.tensor, totals: Totals, spherical: tl.tensor, stretch: tl.tensor, out: Step
) -> None:
    cluster, k = own_span(0, _TILE), shape.n_clusters
    exists, moves = cluster < k, tl.zeros((_TILE,), tl.float64)
    weights = tl.load(totals.weights + cluster, mask=exists, other=0.0)
    for first in range(0, shape.n_features, _DEPTH):
        old = _load(centers, shape, cluster, first)
        means = tl.where(weights[:, None] > 0, _load(totals.means, shape, cluster, first), old)
        _store(out.means, shape, cluster, first, means)
        moves += tl.sum((means - old) * (means - old), 1)
    scatters = tl.load(totals.scatters + cluster, mask=exists, other=0.0)
    tl.store(out.figures + cluster, scatters + weights * moves, mask=exists)
    if spherical != 0:
        moves = _to_directions(out.means, centers, shape, cluster, out.means)
    tl.store(out.figures + k + cluster, scatters, mask=exists)
    tl.store(out.figures + 2 * k + cluster, moves, mask=exists)
    tl.store(out.figures + 3 * k + cluster, tl.where(weights > 0, 0.0, 1.0), mask=exists)
    tl.store(out.figures + 4 * k + cluster, tl.load(totals.stale + cluster, mask=exists, other=0), mask=exists)
    if from_bits(stretch) != 1:
        tl.debug_barrier()
        for first in range(0, shape.n_features, _DEPTH):
            old = _load(centers, shape, cluster, first)
            steps = _load(out.means, shape, cluster, first) - old
            _store(out.stretched, shape, cluster, first, old + from_bits(stretch) * steps)
        if spherical != 0:
            _to_directions(out.stretched, centers, shape, cluster, out.stretched)


@triton.jit
def _merge(shape: Shape, ours: Totals, theirs: Totals, memory: tl.tensor, out: Totals) -> None:
    cluster = own_span(0, _TILE)
    exists, own = cluster < shape.n_clusters, tl.minimum(cluster, shape.n_clusters - 1)
    weights, other_weights = from_bits(memory) * tl.load(ours.weights + own), tl.load(theirs.weights + own)
    total = tl.where(weights + other_weights > 0, weights + other_weights, 1.0)
    other_share, squares = other_weights / total, tl.zeros((_TILE,), tl.float64)
    shares = tl.where(other_share <= 0.5, other_share, -weights / total)[:, None]
    for first in range(0, shape.n_features, _DEPTH):
        means, others = _load(ours.means, shape, cluster, first), _load(theirs.means, shape, cluster, first)
        heavier = tl.where(other_share[:, None] <= 0.5, means, others)
        _store(out.means, shape, cluster, first, shares * (others - means) + heavier)
        squares += tl.sum((others - means) * (others - means), 1)
    scatters = tl.load(ours.scatters + own) + tl.load(theirs.scatters + own) + weights * other_share * squares
    tl.store(out.weights + cluster, weights + other_weights, mask=exists)
    tl.store(out.scatters + cluster, scatters, mask=exists)
    tl.store(out.stale + cluster, tl.load(ours.stale + own) | tl.load(theirs.stale + own), mask=exists)


@triton.jit
def _recombine(
    shape: Shape, first: tl.tuple, second: tl.tuple, means: tl.tuple, recipe: tl.tensor, out: tl.tensor
) -> None:
    """Each source is a matrix and its number of rows. The recipe lists the rows, and then each blend's three fields."""
    cluster, k = own_span(0, _TILE), shape.n_clusters
    row = tl.load(recipe + tl.minimum(cluster, k - 1))
    in_second = tl.where(row >= first[1], row - first[1], second[1])
    blended, blend = row >= first[1] + second[1], recipe + k + 3 * (row - first[1] - second[1])
    starts, towards = tl.load(blend, mask=blended, other=0), tl.load(blend + 1, mask=blended, other=0)
    shares = from_bits(tl.load(blend + 2, mask=blended, other=0))[:, None]
    for chunk in range(0, shape.n_features, _DEPTH):
        features = chunk + tl.arange(0, _DEPTH)
        taken = load_padded(first[0], first[1], shape.n_features, row, features)
        taken += load_padded(second[0], second[1], shape.n_features, in_second, features)
        start = load_padded(means[0], means[1], shape.n_features, starts, features)
        mixed = start + shares * (load_padded(means[0], means[1], shape.n_features, towards, features) - start)
        _store(out, shape, cluster, chunk, tl.where(blended[:, None], mixed, taken))


@triton.jit
def variances(totals: Totals, cluster: tl.tensor) -> tl.tensor:
    weights = tl.load(totals.weights + cluster)
    return tl.load(totals.scatters + cluster) / tl.where(weights > 0, weights, 1.0)


@triton.jit
def _first_halves(shape: Shape, totals: Totals, across: tl.tensor, out: tl.tensor) -> None:
    cluster, peaks = own_span(0, _TILE), tl.zeros((_TILE,), tl.float64)
    for first in range(0, shape.n_features, _DEPTH):
        peaks = tl.maximum(peaks, tl.max(tl.abs(_load(across, shape, cluster, first)), 1))
    deviations = tl.sqrt(variances(totals, tl.minimum(cluster, shape.n_clusters - 1)) / shape.n_features.to(tl.float64))
    for first in range(0, shape.n_features, _DEPTH):
        steps = _load(across, shape, cluster, first) / tl.where(peaks > 0, peaks, 1.0)[:, None] * deviations[:, None]
        means = _load(totals.means, shape, cluster, first)
        _store(out, _twice(shape), 2 * cluster, first, means - steps)
        _store(out, _twice(shape), 2 * cluster + 1, first, means + steps)


@triton.jit
def _split_gains(shape: Shape, means: tl.tensor, sides: Totals, halves: tl.tensor, figures: tl.tensor) -> None:
    cluster, squares, both = own_span(0, _TILE), tl.zeros((_TILE,), tl.float64), _twice(shape)
    exists, even = cluster < shape.n_clusters, 2 * cluster
    for first in range(0, shape.n_features, _DEPTH):
        gaps = _load(sides.means, both, even, first) - _load(sides.means, both, even + 1, first)
        squares += tl.sum(gaps * gaps, 1)
    weights = tl.load(sides.weights + even, mask=exists, other=0.0)
    other_weights = tl.load(sides.weights + even + 1, mask=exists, other=0.0)
    split = (weights > 0) & (other_weights > 0) & (squares > from_bits(shape.resolution))
    for first in range(0, shape.n_features, _DEPTH):
        whole = _load(means, shape, cluster, first)
        for side in tl.static_range(2):
            half = tl.where(split[:, None], _load(sides.means, both, even + side, first), whole)
            _store(halves, both, even + side, first, half)
    gains = weights * (other_weights / (weights + other_weights)) * squares
    tl.store(figures + cluster, tl.where(split, gains, 0.0), mask=exists)
    tl.store(figures + shape.n_clusters + cluster, tl.where(split, squares, 0.0), mask=exists)


@triton.jit
def _merge_costs(layout: Layout, n_features: tl.tensor, means: tl.tensor, weights: tl.tensor, out: tl.tensor) -> None:
    first, size, _, takes_part = own_fit(layout)
    own, other, k = tl.program_id(0), tl.arange(0, MAX_MERGED), layout.n_clusters
    if own < size:
        weight, cost, partner = tl.load(weights + first + own), tl.full((), 0.0, tl.float64), 0
        if takes_part:
            squares, in_fit = tl.zeros((MAX_MERGED, 4), tl.float64), means + first * n_features
            for chunk in range(0, n_features, 4):
                features = chunk + tl.arange(0, 4)
                mean = tl.load(in_fit + own * n_features + features, mask=features < n_features, other=0.0)
                gaps = load_padded(in_fit, size, n_features, other, features) - mean[None, :]
                squares += gaps * gaps
            waiting, cost = tl.where(other < size, tl.sum(squares, 1), float("inf")), cost + float("inf")
            for _rank in range(tl.minimum(size, _N_PARTNERS + 1)):
                squared = tl.min(waiting)
                near = tl.min(tl.where(waiting == squared, other, MAX_MERGED))
                waiting, theirs = tl.where(other == near, float("inf"), waiting), tl.load(weights + first + near)
                offered = weight * (theirs / tl.where(weight + theirs > 0, weight + theirs, 1.0)) * squared
                cheaper = (near != own) & (offered < cost)
                cost, partner = tl.where(cheaper, offered, cost), tl.where(cheaper, near, partner)
        tl.store(out + first + own, cost)
        tl.store(out + k + first + own, partner)
        tl.store(out + 2 * k + first + own, weight)


def _launch(kernel: object, clusters: Block, *args: object) -> None:
    shape = Shape(clusters.n_rows, clusters.n_features, bits_of(clusters.resolution))
    Launcher(clusters.backend)(
        kernel, (tiles_of(clusters.n_rows, _TILE.value),), shape, *args, stages=1, registers=ALL_REGISTERS
    )


def for_kernels(block: Block, totals: Totals) -> Totals:
    """Give `totals` the dtypes that kernels take. Those from the portable body mark stale clusters with booleans."""
    xp = block.backend.xp
    return totals if totals.stale.dtype == xp.int32 else totals._replace(stale=xp.astype(totals.stale, xp.int32))


def step(centers: Block, totals: Totals, spherical: bool, stretch: float) -> Step:
    backend, shape = centers.backend, centers.values.shape
    means = backend.empty(shape)
    out = Step(means, means if stretch == 1 else backend.empty(shape), backend.empty((5, shape[0])))
    _launch(_step, centers, centers.values, for_kernels(centers, totals), spherical, bits_of(stretch), out)
    return out


def directions(centers: Block, means: Array) -> Array:
    out = centers.backend.empty(means.shape)
    _launch(_directions, centers, centers.values, means, out)
    return out


def merge(means: Block, first: Totals, second: Totals, memory: float) -> Totals:
    first, second = for_kernels(means, first), for_kernels(means, second)
    out = Totals(*(means.backend.empty(array.shape, array.dtype) for array in first))
    _launch(_merge, means, first, second, bits_of(memory), out)
    return out


def recombine(means: Block, first: Array, second: Array, rows: list[int], blends: Sequence[Blend]) -> Array:
    backend, fields = means.backend, (own for blend in blends for own in (*blend[:2], bits_of(blend.share)))
    out, sources = backend.empty((len(rows), means.n_features)), (first, second, means.values)
    recipe = backend.indices([*rows, *fields])
    _launch(_recombine, Block(backend, out, 0.0), *((source, source.shape[0]) for source in sources), recipe, out)
    return out


def first_halves(means: Block, totals: Totals, across: Array) -> Array:
    out = means.backend.empty((2 * means.n_rows, means.n_features))
    _launch(_first_halves, means, for_kernels(means, totals), across, out)
    return out


def split_gains(means: Block, sides: Totals) -> tuple[Array, Array]:
    out = means.backend.empty(sides.means.shape), means.backend.empty((2, means.n_rows))
    _launch(_split_gains, means, means.values, for_kernels(means, sides), *out)
    return out


def merge_costs(gpu: Launcher, layout: Layout, means: Array, weights: Array) -> Array:
    out = gpu.backend.empty((3, layout.n_clusters))
    gpu(_merge_costs, (layout.largest, layout.n_fits), layout, means.shape[1], means, weights, out, stages=1)
    return out
