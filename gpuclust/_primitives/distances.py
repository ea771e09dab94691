"""These primitives measure distances from a block's rows to float64 points. Without a metric, they are squared."""

from typing import Any, cast

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.pairwise_sum import pairwise_sum
from gpuclust._data.block import Block
from gpuclust._kernels.label_groups import Groups, sums_in_float32
from gpuclust._kernels.portable.distances import is_worth_a_product, squares_by_product
from gpuclust._kernels.portable.sparse.body import SparseBody
from gpuclust._kernels.request import Request
from gpuclust._primitives.converted_sums import converted_label_sums
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import run_on_body, select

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
    return float(block.backend.xp.sum(block.weigh(own_distances(block, centers, labels))))


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    """Measure the (n_others, n_rows) squared distances, capped for each row, so that most pairs need only a screen."""
    return select(block, Request("capped_distances", others.shape[0])).capped_distances(block, others, caps)


def all_distances(block: Block, metric: Metric, others: Array, scale: float, dtype: Any) -> Array:
    """Measure the (n_rows, n_others) distances, good to `dtype`, between points that were multiplied by `scale`."""
    backend, xp, n_others = block.backend, block.backend.xp, others.shape[0]
    alternative = "Pass fewer rows at a time, or ask only for the nearest, with predict or kneighbors."
    out = checked_matrix(backend, (block.n_rows, n_others), dtype, "distances", alternative)
    may_multiply = metric.reduced.has_product_form and dtype == xp.float32 and not block.is_sparse

    def fill(body: Body | None) -> Array:
        if by_product := body is None or (may_multiply and not body.FUSED and is_worth_a_product(block)):
            reduced = squares_by_product(block, others, 30)
        else:
            reduced = body.reduced_distances_to(block, metric.reduced, others)

        def measure(rows: slice) -> Array:
            return xp.astype(metric.from_reduced(xp, reduced(rows), scale, block.n_features), dtype, copy=False)

        width = 2 * max(n_others, _PADDED_OTHERS) + block.width
        return backend.fill_tiles(out, measure, backend.tile_rows(width, at_least=128 if by_product else 32))

    if may_multiply and min(block.n_features, block.n_rows, n_others) >= _PRODUCT_FEATURES:
        return fill(None)
    return run_on_body(block, Request("cross_distances", n_others, metric.reduced), fill)


def label_sums(block: Block, metric: Metric, points: Array, groups: Groups) -> Array:
    """Sum each point's weighted distances to the rows of each group, giving shape (n_points, groups.n_columns).

    The sums are in proportion to the distances. A kernel may measure float32 rows in float32.
    """
    if not metric.proportional:
        return converted_label_sums(block, metric, points, groups)
    body = _body_for_sums(block, metric, points.shape[0])
    return body.label_sums(block, metric.reduced, metric.rooted, points, groups)


def self_label_sums(block: Block, metric: Metric, groups: Groups) -> Array | None:
    """Do as `label_sums` does for all the block's own points at once, or return None if batches are as good."""
    if not metric.proportional:
        return None
    body = _body_for_sums(block, metric, block.n_rows)
    return body.self_label_sums(block, metric.reduced, metric.rooted, groups)


def _body_for_sums(block: Block, metric: Metric, n_points: int) -> Body:
    single = block.backend.on_host and not block.is_sparse and sums_in_float32(block, n_points)
    return select(block, Request("label_sums", n_points, metric.reduced, in_float32=single))
