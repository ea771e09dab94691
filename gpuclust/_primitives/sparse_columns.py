"""Each column's mean and standard deviation for sparse rows, and the transpose, in time linear in the entries."""

import functools
import operator
from collections.abc import Callable

from gpuclust._backend import segments
from gpuclust._backend.arrays import Array, powers_of_two
from gpuclust._data.block import Block
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.columns import SpreadsWithGaps


def transposed(rows: SparseRows) -> SparseRows:
    backend, xp = rows.backend, rows.backend.xp
    if backend.on_host:
        return SparseRows.from_scipy(backend, rows.to_scipy().T.tocsr())
    order, starts = _by_columns(rows)
    return SparseRows(backend, starts, xp.take(rows.rows, order), xp.take(rows.values, order), rows.shape[0])


def _by_columns(rows: SparseRows) -> tuple[Array, Array]:
    """Find the order that sorts the entries by column, and where each column starts in it."""
    xp = rows.backend.xp
    order = xp.argsort(rows.columns, stable=True)
    return order, xp.searchsorted(xp.take(rows.columns, order), rows.backend.arange(rows.n_columns + 1))


def column_adder(rows: SparseRows) -> Callable[[Array], Array]:
    """Make a function that sums a float64 term for each entry down the columns, in a repeatable order."""
    backend, xp = rows.backend, rows.backend.xp
    if backend.on_host:  # The CPU needs no sorting, since it adds each term to its owner's sum.
        starts = backend.empty(rows.n_columns + 1, xp.int64)
        return lambda terms: segments.segment_sums(backend, terms, starts, rows.columns)
    order, starts = _by_columns(rows)
    owners = xp.take(rows.columns, order)
    return lambda terms: segments.segment_sums(backend, xp.take(terms, order), starts, owners)


def column_counts(rows: SparseRows) -> Array:
    """Count the entries in each column, as float64."""
    return column_adder(rows)(rows.backend.full(rows.n_entries, 1.0))


def panel_rows(rows: SparseRows, entries_per_column: int) -> int:
    """Count the rows of a panel that stays in the cache, unless it would then have too few entries for its columns."""
    wanted = max(rows.backend.tile_rows(1), entries_per_column * rows.n_columns)
    return -(-rows.shape[0] // max(1, rows.n_entries // wanted))


def sparse_column_spreads(block: Block) -> SpreadsWithGaps:
    """Find the weight, mean and standard deviation of each column of a sparse block's points, ignoring NaN."""
    size = panel_rows(block.values, 32)
    parts = block.backend.map_tiles(lambda rows: _spreads(block.subset(rows)), block.n_rows, size)
    return functools.reduce(operator.add, parts)


def _spreads(block: Block) -> SpreadsWithGaps:
    """Measure each column's entries, and then merge them with its zeros."""
    backend, xp = block.backend, block.backend.xp
    if block.weights is not None:
        block = block.subset(xp.nonzero(block.weights > 0)[0])
    rows, zeros = block.points(), backend.full(block.n_features, 0.0)
    add, values = column_adder(rows), rows.values
    weight = float(block.n_rows if block.weights is None else xp.sum(block.weights))
    weights = None if block.weights is None else xp.take(block.weights, rows.rows)
    stored = counts = add(backend.full(rows.n_entries, 1.0))
    absent = weight - counts
    if weights is not None:
        stored = add(weights)
        absent = xp.where(counts < block.n_rows, xp.maximum(weight - stored, 0.0), 0.0)
    totals = zeros + weight
    if xp.any(gaps := xp.isnan(values)):
        weights = backend.full(rows.n_entries, 1.0) if weights is None else weights
        missing, weights, values = (
            add(xp.where(gaps, weights, 0.0)),
            *(xp.where(gaps, 0.0, a) for a in (weights, values)),
        )
        stored = add(weights)
        totals = xp.where(missing > 0, stored + absent, weight)
    divisors = xp.where(stored > 0, stored, 1.0)

    def average(terms: Array) -> Array:
        return add(terms if weights is None else terms * weights) / divisors

    units: Array = 1.0
    if rows.n_entries and not (xp.max(sizes := xp.abs(values)) < 2.0**400 and xp.min(sizes) > 2.0**-400):
        typical = add(sizes / xp.take(counts, rows.columns) / 2)
        units = powers_of_two(xp, xp.floor(xp.log2(typical + 2.0**-1000)))
        values = values / xp.take(units, rows.columns)
    # One correction makes the mean of a constant column exact, so that its deviation is zero.
    means = average(values)
    means += average(values - xp.take(means, rows.columns))
    offsets = values - xp.take(means, rows.columns)
    entries = SpreadsWithGaps(xp, stored, means * units, xp.sqrt(average(offsets * offsets)) * units)
    merged = entries + SpreadsWithGaps(xp, absent, zeros, zeros)
    return SpreadsWithGaps(xp, totals, merged.means, merged.deviations)


def partly_centred(rows: SparseRows, origin: Array) -> tuple[SparseRows, Array]:
    """Subtract `origin` in the columns that are over half full. Return the rows, and what is left to subtract.

    That at most doubles the entries. In any other column the mean is at most the deviation, so it can be subtracted
    after a product with no loss of digits.
    """
    backend, xp = rows.backend, rows.backend.xp
    full = column_counts(rows) > rows.shape[0] / 2
    if not xp.any(full):
        return rows, origin
    return rows - SparseRows.from_dense(backend, xp.where(full, origin, 0.0)[None, :]), xp.where(full, 0.0, origin)
