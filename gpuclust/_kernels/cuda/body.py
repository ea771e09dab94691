"""This body runs the primitives on Triton kernels, as `_primitives.protocol` specifies. Importing it loads Triton."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.cuda import engine, exact, kmeans, launcher, mixture, neighbors, sums
from gpuclust._kernels.cuda.rows import rows_of, weights_of
from gpuclust._kernels.gaussians import Components, Moments
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.mixture_tasks import sum_moments
from gpuclust._kernels.portable import best_cuts as best_cuts
from gpuclust._kernels.portable import map_columns as map_columns
from gpuclust._kernels.portable import self_label_sums as self_label_sums
from gpuclust._kernels.portable import self_top_k as self_top_k
from gpuclust._kernels.portable.mixture import Chunks, Responsibilities
from gpuclust._kernels.portable.moves import Reassign, in_two_reads
from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance
from gpuclust._kernels.request import Request
from gpuclust._kernels.steps import Steps

# From about this many rows, a scan's quadratic work outweighs the GPU's speed. `gpu_check` tests this estimate.
_TREE_FROM_ROWS = 2**19
_RUNS_PER_LAUNCH = 2048


FUSED, ADAPTS_ITS_SCREEN = True, False
KMEANS_STEPS: Steps | None = kmeans


def has_kernel(block: Block, request: Request) -> bool:
    """Say whether a kernel does the request. A search in few columns may go to the CPU's k-d tree."""
    distance = request.distance
    if request.operation in ("mixture", "total_moments"):
        return block.factors is None
    if request.operation == "merge_costs":
        return request.n_others <= kmeans.MAX_MERGED
    if request.operation == "neighbors" and distance.family == "Powers":
        return _tree_pays(block, distance, request.algorithm)
    return distance.family in exact.FAMILIES and request.operation not in ("update_totals", "map_columns", "best_cuts")


update_totals = portable.update_totals


def _gpu(block: Block) -> launcher.Launcher:
    return launcher.Launcher(block.backend)


_rows, _weights, _framing = rows_of, weights_of, engine.framing_of


def _pack(block: Block, side: int, span: slice) -> engine.Packed:
    return engine.pack(_gpu(block), block.derived(_rows), block.derived(_framing), side, span)


def _pack_points(block: Block, side: int, points: Array) -> engine.Packed:
    return engine.pack_points(_gpu(block), block.derived(_rows), block.derived(_framing), side, points)


def _packed_to_search(block: Block) -> engine.Packed:
    return _pack(block, engine.RIGHT, slice(0, block.n_rows))


nearest_centers, nearest_in_fits, tally_moves = kmeans.nearest_centers, kmeans.nearest_in_fits, kmeans.tally_moves


def reassigner(block: Block, n_centers: int) -> Reassign:
    return in_two_reads(partial(nearest_centers, block), partial(tally_moves, block))


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    return exact.own_distances(_gpu(block), block.derived(_rows), centers, labels)


def reduced_distances_to(
    block: Block, distance: ReducedDistance, others: Array, same_bits: bool = False
) -> Callable[[Any], Array]:

    def reduced(rows: slice | Array) -> Array:
        own, span = (block, rows) if isinstance(rows, slice) else (block.subset(rows), slice(0, rows.shape[0]))
        return exact.cross_reduced_distances(_gpu(block), own.derived(_rows), distance.family, span, others)

    return reduced


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    return block.backend.xp.minimum(reduced_distances_to(block, SQUARES, others)(slice(0, block.n_rows)).T, caps)


def top_k(block: Block, distance: ReducedDistance, algorithm: str, points: Array, k: int) -> tuple[Array, Array]:
    backend, xp = block.backend, block.backend.xp
    if _tree_pays(block, distance, algorithm):
        from gpuclust._kernels.cpu import body as cpu

        reduced, rows = cpu.top_k(block.derived(Block.on_host), distance, "tree", to_host(points), k)
        return backend.asarray(reduced), backend.asarray(rows)
    if not distance.has_product_form or k > neighbors.MAX_K:
        return portable.top_k(block, distance, algorithm, points, k, reduced_distances_to)
    right, parts = block.derived(_packed_to_search), []
    for span in spans(points.shape[0], backend.rows_that_fit(neighbors.bytes_per_query(k, right.width))):
        some = points[span, :]
        left = _pack_points(block, engine.LEFT, some)
        parts.append(neighbors.top_k(_gpu(block), block.derived(_rows), right, some, left, k))
    reduced, rows, crowded = (xp.concat(column) for column in zip(*parts, strict=True))
    if xp.any(crowded):
        reduced[crowded], rows[crowded] = portable.top_k(block, distance, algorithm, points[crowded], k)
    return reduced, rows


def within(
    block: Block,
    distance: ReducedDistance,
    algorithm: str,
    points: Array,
    radius: float,
    reserve: Callable[[int], None],
) -> tuple[Array, ...]:
    if _tree_pays(block, distance, algorithm):
        from gpuclust._kernels.cpu import body as cpu

        found = cpu.within(block.derived(Block.on_host), distance, "tree", to_host(points), radius, reserve)
        return tuple(map(block.backend.asarray, found))
    return portable.within(block, distance, algorithm, points, radius, reserve, reduced_distances_to)


def count_within(block: Block, distance: ReducedDistance, algorithm: str, points: Array, radius: float) -> Array:
    if _tree_pays(block, distance, algorithm):
        from gpuclust._kernels.cpu import body as cpu

        counts = cpu.count_within(block.derived(Block.on_host), distance, "tree", to_host(points), radius)
        return block.backend.asarray(counts)
    return portable.count_within(block, distance, algorithm, points, radius, reduced_distances_to)


def _tree_pays(block: Block, distance: ReducedDistance, algorithm: str) -> bool:
    if algorithm != "tree" and (block.n_rows < _TREE_FROM_ROWS or block.n_features > 4):
        return False
    from gpuclust._kernels.cpu import body as cpu

    return cpu.tree_pays(block, distance, algorithm)


def label_sums(block: Block, distance: ReducedDistance, rooted: bool, points: Array, groups: Groups) -> Array:
    runs, total = groups.runs, block.backend.full((points.shape[0], groups.n_columns), 0.0)
    for span in spans(runs.columns.shape[1], min(_RUNS_PER_LAUNCH, block.backend.tile_rows(sum(total.shape)))):
        edges = runs.edges[span.start : span.stop + 1]
        some = sums.Runs(runs.order, edges, span.stop - span.start, block.derived(_weights))
        found = sums.run_sums(_gpu(block), block.derived(_rows), some, distance.family, rooted, points)
        total += found @ groups.membership(runs.columns[:, span])
    return total


def _chunks(block: Block, n_components: int, part: slice) -> list[slice]:
    """Cut the rows into chunks that are whole multiples of four rows, which keeps each chunk aligned."""
    return spans(part.stop, 4 * block.backend.tile_rows(4 * (n_components + block.n_features)), part.start)


def posteriors(block: Block, components: Components, dtype: Any) -> Responsibilities:
    xp = block.backend.xp
    parameters = [
        xp.astype(array, dtype) for array in (components.means, components.factors, components.log_constants())
    ]

    def chunks(part: slice) -> Iterator[tuple[slice, Array, Array]]:
        for span in _chunks(block, components.means.shape[0], part):
            X = xp.astype(block.values[span, :], dtype, copy=False)
            yield span, *mixture.posteriors(_gpu(block), X, *parameters)

    return chunks


def memberships(block: Block, labels: Array, n_components: int, dtype: Any) -> Responsibilities:
    return portable.memberships(block, labels, n_components, dtype, _chunks)


def total_moments(block: Block, anchor: Array) -> Moments:
    labels = block.backend.full(block.n_rows, 0, block.backend.xp.int32)
    return sum_moments(moments, block, memberships(block, labels, 1, anchor.dtype), anchor[None, :], True)


def moments(block: Block, chunks: Chunks, anchors: Array, full: bool) -> list[Array]:
    xp, totals = block.backend.xp, [0.0] * 4
    for span, responsibilities, log_densities in chunks:
        if block.weights is not None:
            responsibilities = xp.astype(responsibilities * block.weights[span], anchors.dtype, copy=False)
            log_densities = log_densities * block.weights[span]
        X = xp.astype(block.values[span, :], anchors.dtype, copy=False)
        found = *mixture.moments(_gpu(block), X, responsibilities, anchors, full), xp.sum(log_densities)
        totals = [total + addend for total, addend in zip(totals, found, strict=True)]
    return totals


def nearest_for_rows(block: Block, centers: Array, rows: Array) -> Array:
    return portable.nearest_for_rows(block, centers, rows, nearest_centers)
