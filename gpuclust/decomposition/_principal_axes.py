"""Principal component analysis (Pearson, 1901; Hotelling, 1933), from the centred covariance or, if wide, the rows."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.eigenpairs import descending_eigenpairs
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import mirrored
from gpuclust._primitives.columns import column_spreads
from gpuclust._primitives.mixture import total_moments
from gpuclust.decomposition._lanczos import affordable_passes, leading_eigenpairs, within_steps

_ANCHOR_ROWS = 33
_MAX_PASSES = 4
_LEAST_PASSES = 8  # Lanczos seldom converges in fewer.
# This counts multiplications: rows times columns squared. Work in float32 always has its kernel compiled.
_FLOAT32_PAYS_FROM = 2**28
# Products in float32 leave about 1e-7 of the largest variance in doubt, and an eigensolver about 1e-16.
_LEAST_IN_FLOAT32, _LEAST_FROM_SQUARES = 2.0**-13, 2.0**-26
_ROUNDING = 2.0**-50


@dataclass(frozen=True)
class Axes:
    """The principal axes of some rows, with their mean and total weight."""

    mean: Array
    weight: float
    squares: list[float]
    """The sum of squares along every axis, descending; zero where rounding accounts for all of it."""
    directions: Array
    """The orthonormal axes that were kept, of shape (n_kept, n_features)."""
    n_resolved: int | None = None
    """If not None, the `squares` past this many are known only in total, and hold equal shares of it."""


def principal_axes(data: Source, how_many: Callable[[list[float]], int], count: int | None = None) -> Axes:
    """Find the axes. `how_many(squares)` says how many to keep, and `count` is its answer if that is already known."""
    xp = data.backend.xp
    single = data.single and 2**-20 < data.magnitude < 2**30 and data.n_rows * data.n_features**2 >= _FLOAT32_PAYS_FROM
    precisions = [(xp.float32, _LEAST_IN_FLOAT32)] * single + [(xp.float64, _LEAST_FROM_SQUARES)]
    if count and (axes := _leading_axes_from_rows(data, count, *precisions[0])):
        return axes
    if data.n_features > data.n_rows and not data.weighted:
        # The rows are smaller than their covariance, so they are held even if they were streamed.
        return _axes_of_wide_data(data.in_memory(), how_many, count)
    for dtype, least in precisions:
        mean, weight, scatter = centred_scatter(data, dtype)
        squares, vectors = _spectrum(data, scatter, count, data.n_features)
        n_kept, directions = how_many(squares), vectors.T
        if _least_needed(squares, n_kept, how_many) > max(
            least * squares[0], _input_rounding(data, mean, weight, xp.linalg.trace(scatter))
        ):
            return Axes(mean, weight, squares, fix_signs(data, directions[:n_kept, :]), vectors.shape[1])
    squares, directions = _axes_from_correlations(data, mean, weight, scatter)
    return Axes(mean, weight, squares, fix_signs(data, directions[: how_many(squares), :]))


def _leading_axes_from_rows(data: Source, count: int, dtype: Array, least: float) -> Axes | None:
    """Find a few axes of many columns with no covariance, or return None if that would be slower or less accurate."""
    backend, xp, max_passes = data.backend, data.backend.xp, affordable_passes(data.n_rows, data.n_features, count)
    if max_passes < _LEAST_PASSES or data.weighted or not data.resident or backend.waits_to_read:
        return None
    spreads = data.reduce(column_spreads)
    anchor, weight = xp.astype(spreads.means, dtype), spreads.weight
    shift, total = (spreads.means - anchor)[:, None], weight * float(xp.sum(spreads.deviations**2))

    def times(vectors: Array) -> Array:
        return data.reduce(scatter_times, anchor, vectors) - shift * (weight * shift.T @ vectors)

    rounding = 4 * float(xp.finfo(dtype).eps)
    if not (found := within_steps(backend, times, data.n_features, count, max_passes, tolerance_for(data), rounding)):
        return None
    squares = _with_equal_rest(to_host(found[0]).tolist(), total, min(data.n_rows, data.n_features))
    if squares[-1] <= max(least * squares[0], _input_rounding(data, spreads.means, weight, total)):
        return None
    return Axes(spreads.means, weight, squares, fix_signs(data, found[1].T), count)


def scatter_times(block: Block, anchor: Array | None, vectors: Array) -> Array:
    """Multiply the rows' scatter about `anchor`, or else zero, by some columns. Tiles take the anchor's dtype."""
    backend, xp = block.backend, block.backend.xp
    dtype = xp.float64 if anchor is None else anchor.dtype
    narrowed, tile_rows = xp.astype(vectors, dtype), backend.tile_rows(4 * block.n_features, at_least=16)

    def multiply(part: slice) -> Array:
        total = backend.full(vectors.shape[::-1], 0.0)
        for rows in spans(part.stop, tile_rows, part.start):
            points = block.values[rows, :] if dtype == xp.float32 else block.points(rows)
            offsets = points if anchor is None else backend.minus_row(points, anchor, dtype)
            total += (offsets @ narrowed).T @ offsets
        return total.T

    return sum(backend.map_tiles(multiply, block.n_rows, 16 * tile_rows))


def tolerance_for(data: Source) -> float:
    return 1e-7 if data.stored_in_float32 else 1e-11


def _with_equal_rest(squares: list[float], total: float, rank: int) -> list[float]:
    """Extend the leading sums of squares to `rank` of them, by equal shares of what they leave of `total`."""
    n_left = rank - len(squares)
    return squares + [max(total - sum(squares), 0.0) / max(n_left, 1)] * n_left


def _spectrum(data: Source, matrix: Array, count: int | None, rank: int) -> tuple[list[float], Array]:
    """Find the `rank` largest eigenvalues and their vectors, as columns; or only `count`, if that is far quicker."""
    xp = data.backend.xp
    leading = count and leading_eigenpairs(data.backend, matrix, count, tolerance_for(data))
    values, vectors = leading or descending_eigenpairs(data.backend, matrix, count)
    squares = to_host(xp.maximum(values, 0.0)).tolist()[:rank]
    return _with_equal_rest(squares, float(xp.linalg.trace(matrix)), rank), vectors


def _least_needed(squares: list[float], n_kept: int, how_many: Callable[[list[float]], int]) -> float:
    """Return the smallest sum of squares that must be accurate: the mean of those left out, or else the last."""
    return squares[-1] if how_many is scree_elbow or n_kept >= len(squares) else statistics.fmean(squares[n_kept:])


def centred_scatter(data: Source, dtype: Array) -> tuple[Array, float, Array]:
    """Compute the mean, the weight and the scatter matrix. Sums start from a median, so constants give zeros."""
    xp, step = data.backend.xp, -(-data.n_rows // _ANCHOR_ROWS)
    sample = xp.sort(data.take(data.backend.indices(range(0, data.n_rows, step))), axis=0)
    mean = sample[sample.shape[0] // 2, :]
    for _ in range(_MAX_PASSES):
        anchor = xp.astype(mean, dtype)
        sums = data.reduce(total_moments, anchor)
        weight, firsts = float(sums.masses[0]), sums.firsts[0, :]
        mean, scatter = anchor + firsts / weight, sums.seconds[0, ...] - firsts[:, None] * (firsts / weight)
        if xp.all(firsts * (firsts / weight) <= 4 * xp.linalg.diagonal(scatter)):
            break
    return mean, weight, mirrored(xp, scatter)


def stored_precision(data: Source) -> float:
    return 2.0**-24 if data.stored_in_float32 else 2.0**-53


def _input_rounding(data: Source, mean: Array, weight: float, total: Array) -> float:
    """Bound the sum of squares that the rounding of the stored values could give any direction."""
    return stored_precision(data) ** 2 * float(weight * data.backend.xp.sum(mean * mean) + total)


def _axes_from_correlations(data: Source, mean: Array, weight: float, scatter: Array) -> tuple[list[float], Array]:
    """Find axes for columns of very unequal units, from a square root of the correlations."""
    xp, own = data.backend.xp, data.backend.xp.maximum(data.backend.xp.linalg.diagonal(scatter), 0.0)
    scales = xp.sqrt(xp.where(own > 0, own, 1.0))
    values, vectors = xp.linalg.eigh(scatter / scales / scales[:, None])
    # A value is stored to within its precision, which as a uniform error gives at most a third of this.
    noise = (stored_precision(data) * xp.where(own > 0, mean, 0.0) / scales) ** 2 * weight + stored_precision(data) ** 2
    real = values > _ROUNDING * data.n_features * xp.max(values) + xp.minimum(noise @ (vectors * vectors), 1e-3)
    root = xp.sqrt(xp.where(real, values, 0.0))[:, None] * vectors.T * scales
    order = xp.argsort(-scales)  # Putting the largest columns first keeps the small singular values' digits.
    _, lengths, directions = xp.linalg.svd(xp.take(root, order, axis=1))
    squares = xp.where(data.backend.arange(data.n_features) < xp.count_nonzero(real), lengths * lengths, 0.0)
    return to_host(squares).tolist(), xp.take(directions, xp.argsort(order), axis=1)


def _axes_of_wide_data(data: Source, how_many: Callable[[list[float]], int], count: int | None) -> Axes:
    """Find the axes from the rows' Gram matrix, or by an SVD where that would lose too many digits."""
    xp, points = data.backend.xp, data.whole().points()
    centred = points - points[0, :]
    shift = xp.mean(centred, axis=0)
    centred -= shift
    mean, weight = points[0, :] + shift, float(data.n_rows)
    squares, vectors = _spectrum(data, centred @ centred.T, count, data.n_rows - 1)
    squares.append(0.0)  # Centring takes one dimension away.
    n_kept, noise = how_many(squares), _input_rounding(data, mean, weight, sum(squares))
    if _least_needed(squares[:-1] or [0.0], n_kept, how_many) > max(_LEAST_FROM_SQUARES * squares[0], noise):
        directions = xp.linalg.qr(centred.T @ vectors[:, :n_kept])[0].T
        return Axes(mean, weight, squares, fix_signs(data, directions), vectors.shape[1])
    _, lengths, directions = xp.linalg.svd(centred, full_matrices=False)
    levels = stored_precision(data) ** 2 * ((directions * directions) @ row_dots(xp, points.T, points.T))
    real = (lengths > _ROUNDING * data.n_rows * lengths[0]) & (
        lengths * lengths > xp.minimum(2 * levels, 1e-3 * lengths[0] ** 2)
    )
    squares = to_host(xp.where(real, lengths * lengths, 0.0)).tolist()
    order = sorted(range(data.n_rows), key=lambda axis: -squares[axis])
    squares = [squares[axis] for axis in order]
    kept = xp.take(directions, data.backend.indices(order[: how_many(squares)]), axis=0)
    return Axes(mean, weight, squares, fix_signs(data, kept))


def fix_signs(data: Source, directions: Array) -> Array:
    """Make each direction's largest entry positive, in place. Of entries equal but for rounding, the first counts."""
    xp = data.backend.xp
    highs, lows = xp.max(directions, axis=1, keepdims=True), xp.min(directions, axis=1, keepdims=True)
    least, signs = xp.maximum(highs, -lows) * (1 - 1e-6), xp.sign(highs + lows)
    if xp.any(xp.minimum(highs, -lows) >= least):
        largest = xp.astype((directions >= least) | (directions <= -least), xp.int8)
        signs = xp.sign(xp.take_along_axis(directions, xp.argmax(largest, axis=1, keepdims=True), axis=1))
    directions *= signs
    return directions


def scree_elbow(squares: list[float]) -> int:
    """Count the axes that come before the scree curve flattens (Cattell, 1966), on a log scale.

    The elbow is the point farthest below the line from the first variance to the last. A few variances at the end that
    drop abruptly, as those of redundant columns do, are left out. If no point is below the line, the elbow is there.
    """
    heights = [math.log(square) for square in squares if square > 0]
    if len(heights) < 2:
        return 1
    cliff = max(range(1, len(heights)), key=lambda axis: heights[axis - 1] - heights[axis])
    if 4 * cliff >= 3 * len(heights) and (head := _farthest_below_chord(heights[:cliff]))[0] > 1:
        return head[1]
    depth, axis = _farthest_below_chord(heights)
    return axis if depth > 1e-9 else len(heights) if len(heights) < len(squares) else cliff


def _farthest_below_chord(heights: list[float]) -> tuple[float, int]:
    slope = (heights[-1] - heights[0]) / max(1, len(heights) - 1)
    return max(
        ((heights[0] + slope * axis - height, axis) for axis, height in enumerate(heights)), key=lambda each: each[0]
    )
