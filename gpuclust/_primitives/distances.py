"""These primitives measure distances from a block's rows to float64 points. Without a metric, they are squared."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.pairwise_sum import pairwise_sum
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import empty_mask
from gpuclust._kernels.label_groups import Groups, sums_in_float32
from gpuclust._kernels.portable.distances import is_worth_a_product, squares_by_product
from gpuclust._kernels.portable.sparse.body import SparseBody
from gpuclust._kernels.request import Request
from gpuclust._primitives.converted_sums import converted_label_sums
from gpuclust._primitives.metrics import EMPTY_REDUCED, Metric
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import run_on_body, select
from gpuclust._primitives.totals import label_weights

_PRODUCT_FEATURES = 96  # From this many features, a matrix product is quicker than a kernel (benchmark "calls").
_PADDED_OTHERS = 64  # A kernel pads its rows of results to as many as this.


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    """Measure the squared distance from each row to `centers[label]`."""
    return select(block, Request("own_distances")).own_distances(block, centers, labels)


def nudged_distances(block: Block, centers: Array, nudges: Array, labels: Array) -> Array:
    """Do as `own_distances` does, with each centre moved by its nudge times the sine of one more than each column."""
    xp = block.backend.xp
    if not block.is_sparse:
        sines = xp.sin(block.backend.arange(block.n_features, xp.float64) + 1)
        return own_distances(block, centers + nudges[:, None] * sines, labels)
    # The nudged centres would be dense, so the square is expanded. The squared sines average one half.
    ours, theirs = (
        rows.row_sums(rows.values * xp.sin(xp.astype(rows.columns + 1, xp.float64)))
        for rows in (block.points(), centers)
    )
    own = xp.take(nudges, labels)
    change = own * (2 * (xp.take(theirs, labels) - ours) + own * (block.n_features / 2))
    return own_distances(block, centers, labels) + change


def squared_lengths(block: Block) -> Array:
    """Measure each row's squared length, with the same bits whether the block is dense or sparse."""
    if block.is_sparse:
        return cast(SparseBody, select(block, Request("own_distances"))).squared_lengths(block)
    points = block.points()
    return pairwise_sum(block.backend.xp, points * points)


def inertia(block: Block, centers: Array, labels: Array) -> float:
    """Sum the weighted squared distances from the rows to their own centres."""
    xp, squares = block.backend.xp, own_distances(block, centers, labels)
    if block.has_empty_rows:
        squares = xp.where(empty_mask(block), EMPTY_REDUCED, squares)
    return float(xp.sum(block.weigh(squares)))


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    """Measure the (n_others, n_rows) squared distances, capped for each row, so that most pairs need only a screen."""
    return select(block, Request("capped_distances", others.shape[0])).capped_distances(block, others, caps)


def with_empty_rows(
    reduced: Callable[[Any], Array], block: Block, others: Block | None, first: int | None = None
) -> Callable[[Any], Array]:
    """Correct, for the empty rows on either side, a function from a block's rows to their reduced distances.

    `others` holds the rows that they are measured to, or is None if no such row is empty. If those are consecutive rows
    of the block itself, `first` is the number of the first, so that each stays at no distance from itself.
    """
    backend, xp = block.backend, block.backend.xp
    if not block.has_empty_rows and not (others and others.has_empty_rows):
        return reduced
    is_empty, numbers = empty_mask(block), backend.arange(block.n_rows)
    is_other_empty = None if others is None else empty_mask(others)

    def corrected(rows: slice | Array) -> Array:
        found, own = reduced(rows), numbers[rows] if isinstance(rows, slice) else rows
        apart = xp.take(is_empty, own)[:, None]
        if is_other_empty is not None:
            apart = apart | is_other_empty
        if first is not None:
            apart = apart & (own[:, None] - first != backend.arange(found.shape[1]))
        return xp.where(apart, EMPTY_REDUCED, found)

    return corrected


def all_distances(
    block: Block, metric: Metric, others: Array, scale: float, dtype: Any, others_from: Block | None = None
) -> Array:
    """Measure the (n_rows, n_others) distances, good to `dtype`, between points that were multiplied by `scale`.

    If some of the `others` may be empty rows, `others_from` must be the block whose points they are.
    """
    backend, xp, n_others = block.backend, block.backend.xp, others.shape[0]
    alternative = "Pass fewer rows at a time, or ask only for the nearest, with predict or kneighbors."
    out = checked_matrix(backend, (block.n_rows, n_others), dtype, "distances", alternative)
    may_multiply = metric.reduced.has_product_form and dtype == xp.float32 and not block.is_sparse

    def fill(body: Body | None) -> Array:
        if by_product := body is None or (may_multiply and not body.FUSED and is_worth_a_product(block)):
            reduced = squares_by_product(block, others, 30)
        else:
            reduced = body.reduced_distances_to(block, metric.reduced, others)
        reduced = with_empty_rows(reduced, block, others_from, 0 if others_from is block else None)

        def measure(rows: slice) -> Array:
            return xp.astype(metric.from_reduced(xp, reduced(rows), scale, block.n_features), dtype, copy=False)

        width = 2 * max(n_others, _PADDED_OTHERS) + block.width
        return backend.fill_tiles(out, measure, backend.tile_rows(width, at_least=128 if by_product else 32))

    if may_multiply and min(block.n_features, block.n_rows, n_others) >= _PRODUCT_FEATURES:
        return fill(None)
    return run_on_body(block, Request("cross_distances", n_others, metric.reduced), fill)


def label_sums(block: Block, metric: Metric, points: Array, groups: Groups) -> Array:
    """Sum each point's weighted distances to the rows of each group, giving shape (n_points, groups.n_columns).

    The sums are in proportion to the distances. A kernel may measure float32 rows in float32. The block may have empty
    rows, but the sums for an empty point mean nothing.
    """
    if not metric.proportional:
        return converted_label_sums(block, metric, points, groups)
    body = _body_for_sums(block, metric, points.shape[0])
    return _with_empty_sums(body.label_sums(block, metric.reduced, metric.rooted, points, groups), block, groups)


def self_label_sums(block: Block, metric: Metric, groups: Groups) -> Array | None:
    """Do as `label_sums` does for all the block's own points at once, or return None if batches are as good."""
    if not metric.proportional:
        return None
    body = _body_for_sums(block, metric, block.n_rows)
    sums = body.self_label_sums(block, metric.reduced, metric.rooted, groups)
    return None if sums is None else _with_empty_sums(sums, block, groups)


def _with_empty_sums(sums: Array, block: Block, groups: Groups) -> Array:
    """Add what is missing for each empty row, which a body has measured at 1 from a unit vector, as the origin."""
    if not block.has_empty_rows:
        return sums
    xp, n_labellings = block.backend.xp, groups.columns.shape[0]
    missing = replace(block, weights=block.weigh(xp.astype(empty_mask(block), xp.float64) * (EMPTY_REDUCED - 1)))
    return sums + sum(label_weights(missing, groups.columns[at, :], groups.n_columns) for at in range(n_labellings))


def _body_for_sums(block: Block, metric: Metric, n_points: int) -> Body:
    single = block.backend.on_host and not block.is_sparse and sums_in_float32(block, n_points)
    return select(block, Request("label_sums", n_points, metric.reduced, in_float32=single))
