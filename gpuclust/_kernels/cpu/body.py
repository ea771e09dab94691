"""This body runs the primitives on Numba kernels, as `_primitives.protocol` specifies. Importing it loads Numba."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.memory import budget
from gpuclust._data.block import Block
from gpuclust._kernels import by_region, portable
from gpuclust._kernels.cpu.engine import exact, families
from gpuclust._kernels.cpu.engine.rows import Rows, rows_from
from gpuclust._kernels.cpu.engine.screens import Engine
from gpuclust._kernels.cpu.kdtree.build import Tree, build_tree
from gpuclust._kernels.cpu.kdtree.search import MAX_FEATURES, search_tree
from gpuclust._kernels.cpu.reductions import (
    affine,
    capped,
    elkan_tracker,
    joint_labels,
    many_fits,
    mixture,
    moves,
    neighbors,
    stumps,
    sums,
    totals,
)
from gpuclust._kernels.cpu.reductions.cross import CrossDistances
from gpuclust._kernels.cpu.reductions.scanner import Scanner
from gpuclust._kernels.cpu.reductions.tracker import Tracker
from gpuclust._kernels.frame import frame_of
from gpuclust._kernels.gaussians import Components, Moments, Stacking
from gpuclust._kernels.label_groups import Groups, sums_in_float32
from gpuclust._kernels.mixture_tasks import Chunks, Responsibilities, one_at_a_time, sum_moments
from gpuclust._kernels.portable.columns import ColumnMap
from gpuclust._kernels.portable.moves import Reassign, RunningSums, in_two_reads
from gpuclust._kernels.reduced_distances import ReducedDistance
from gpuclust._kernels.request import Request
from gpuclust._kernels.steps import Steps

# For each number of features, the tree is as quick as the scan from this many rows. That was measured on overlapping
# Gaussian clusters, for k from 1 to 100.
_TREE_FROM_ROWS = {6: 0, 7: 5_000, 8: 20_000, 9: 40_000, 10: 80_000, 11: 200_000}
_TREE_FEATURES_FOR_OWN_ROWS = 7  # With more, a Euclidean scan of the rows for themselves is two to four times quicker.
_MOST_SUMS = 2**22  # One call of the kernel for sums of distances holds this many.

FUSED = ADAPTS_ITS_SCREEN = True
KMEANS_STEPS: Steps | None = None


def has_kernel(block: Block, request: Request) -> bool:
    """Say whether a kernel does the request. NumPy's powers are vectorised already, and a kernel's would not be."""
    if request.operation in ("mixture", "total_moments"):
        return block.factors is None
    family = request.distance.family
    return family != "Given" and (family != "Powers" or request.operation == "neighbors")


def rows_of(block: Block) -> Rows:
    return rows_from(block.values, block.factors)


def engine_of(block: Block) -> Engine:
    return Engine(rows_of(block), *block.derived(frame_of), block.backend.threads)


def family_of(distance: ReducedDistance) -> Any:
    return getattr(families, distance.family)(distance.p)


def nearest_centers(block: Block, centers: Array) -> Array:
    return by_region.labeller(_labeller, block, len(centers), repeated=False)(centers)


def nearest_for_rows(block: Block, centers: Array, rows: Array) -> Array:
    if by_region.regions_for_centers(block, len(centers)) is not None:
        return portable.nearest_for_rows(block, centers, rows, nearest_centers)
    return Tracker(block.derived(engine_of), len(centers), repeated=False).assign(centers, rows)


def nearest_in_fits(block: Block, fits: Sequence[Array]) -> Array:
    sizes = [len(centers) for centers in fits]
    if by_region.regions_for_centers(block, sum(sizes)) is None and many_fits.suits(block.derived(engine_of), sizes):
        return many_fits.label_in_fits(block.derived(engine_of), fits)
    return portable.nearest_in_fits(block, fits, nearest_centers)


def reassigner(block: Block, n_centers: int) -> Reassign:
    return in_two_reads(by_region.labeller(_labeller, block, n_centers, repeated=True), partial(tally_moves, block))


def _labeller(block: Block, n_centers: int, repeated: bool) -> Callable[[Array], Array]:
    engine = block.derived(engine_of)
    if repeated and elkan_tracker.suits(engine, n_centers):
        return elkan_tracker.ElkanTracker(engine, n_centers).assign
    if not repeated and many_fits.suits(engine, [n_centers]):
        return lambda centers: many_fits.label_in_fits(engine, [centers])[0]
    return Tracker(engine, n_centers, repeated).assign


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    return moves.tally_moves(rows_of(block), block.weights, previous, labels, anchors, block.backend.threads)


def update_totals(
    block: Block, running: RunningSums, added: Array, entries: Array
) -> tuple[Array, Array, Array, Array]:
    return totals.update_totals(running, added, entries)


def own_distances(block: Block, centers: Array, labels: Array) -> Array:
    return exact.own_distances(rows_of(block), centers, labels, block.backend.threads)


def capped_distances(block: Block, others: Array, caps: Array) -> Array:
    return capped.capped_distances(block.derived(engine_of), others, caps)


def reduced_distances_to(
    block: Block, distance: ReducedDistance, others: Array, same_bits: bool = False
) -> Callable[[Any], Array]:
    return CrossDistances(family_of(distance), rows_of(block), others, same_bits)


def label_sums(block: Block, distance: ReducedDistance, rooted: bool, points: Array, groups: Groups) -> Array:
    joined = groups.derived(joint_labels.join)
    runs, n_columns = _runs_of(block, joined.groups), joined.groups.n_columns
    if (
        sums_in_float32(block, len(points))
        and block.derived(_float32_squares_will_do)
        and _squares_fit(single := points.astype(np.float32))
        and (single == points).all()
    ):
        points = single
    family, threads = family_of(distance), block.backend.threads
    parts = [points[part] for part in spans(len(points), max(256, _MOST_SUMS // n_columns))]
    return np.concatenate(
        [
            joined.split(sums.label_sums(family, rooted, rows_of(block), runs, part, n_columns, threads))
            for part in parts
        ]
    )


def self_label_sums(block: Block, distance: ReducedDistance, rooted: bool, groups: Groups) -> Array | None:
    runs, threads = _runs_of(block, groups), block.backend.threads
    single = sums_in_float32(block, block.n_rows) and block.derived(_float32_squares_will_do)
    dtype = np.float32 if single else np.float64
    return sums.self_label_sums(family_of(distance), rooted, rows_of(block), runs, dtype, groups.n_columns, threads)


def _runs_of(block: Block, groups: Groups) -> sums.Runs:
    return sums.runs_from(groups.runs.order, groups.runs.edges, groups.runs.columns, block.weights)


def _float32_squares_will_do(block: Block) -> bool:
    return block.factors is None and block.magnitude < 2**50 and _squares_fit(block.values)


def _squares_fit(values: Array) -> bool:
    """Say whether every difference between these float32 values can be squared without underflow."""
    parts = (values[rows] for rows in spans(len(values), 2**18 // values.shape[1] + 1))
    return not any(((np.abs(part) < 2.0**-38) & (part != 0)).any() for part in parts)


def posteriors(block: Block, components: Components, dtype: Any) -> Responsibilities:
    return mixture.Posteriors(block.values, components.means, components.factors, components.log_constants(), dtype)


def memberships(block: Block, labels: Array, n_components: int, dtype: Any) -> Responsibilities:
    return partial(mixture.memberships, labels, n_components, block.n_features, dtype)


def moments(block: Block, chunks: Chunks, anchors: Array, full: bool) -> tuple[Array, ...]:
    return mixture.moments(block.values, block.weights, chunks, anchors, full)


def joint_moments(block: Block, layout: Stacking, components: Components, anchors: Array) -> Moments:
    return one_at_a_time(posteriors, moments, block, layout, components, anchors)


update_components = portable.update_components


def total_moments(block: Block, anchor: Array) -> Moments:
    labels = block.backend.full(block.n_rows, 0, block.backend.xp.int32)
    return sum_moments(moments, block, memberships(block, labels, 1, anchor.dtype), anchor[None, :], True)


def map_columns(block: Block, formula: ColumnMap) -> Array:
    scalars = formula.before, formula.after, *map(float, formula.limits)
    return affine.map_columns(block.values, formula.terms, scalars, block.backend.threads)


def best_cuts(
    block: Block, order: Array, cuttable: Array, classes: Array, weights: Array, totals: Array
) -> tuple[Array, Array]:
    return stumps.best_cuts(order, cuttable, classes, weights, totals, block.backend.threads)


def top_k(block: Block, distance: ReducedDistance, algorithm: str, points: Array, k: int) -> tuple[Array, Array]:
    if distance.family == "Gower":
        return portable.top_k(block, distance, algorithm, points, k, reduced_distances_to)
    if tree_pays(block, distance, algorithm):
        return neighbors.top_k(_tree_search(block, distance), points, k)
    return by_region.top_k(_top_k_by_scan, block, distance, points, k)


def self_top_k(block: Block, distance: ReducedDistance, algorithm: str, k: int) -> tuple[Array, Array] | None:
    if not _is_scanned_whole(block, distance, algorithm):
        return None
    return _scanner(block, distance).search_own_rows(family_of(distance), k)


def top_k_outside(
    block: Block, distance: ReducedDistance, groups: tuple[Array, Array], points: Array, limits: Array, k: int
) -> tuple[Array, Array] | None:
    if not _is_scanned_whole(block, distance, "auto"):
        return None
    return neighbors.top_k(
        partial(_scanner(block, distance).search, family_of(distance), groups=groups), points, k, 1, limits
    )


def _is_scanned_whole(block: Block, distance: ReducedDistance, algorithm: str) -> bool:
    """Say whether to scan for a self-search or for rows outside groups, in which the tree has less to gain."""
    wants_tree = algorithm == "tree" or block.n_features <= _TREE_FEATURES_FOR_OWN_ROWS or distance.family != "Squares"
    if distance.family == "Gower" or (wants_tree and tree_pays(block, distance, algorithm)):
        return False
    return by_region.regions_to_search(block, distance) is None


def _top_k_by_scan(
    block: Block, distance: ReducedDistance, points: Array, k: int, limits: Array | None
) -> tuple[Array, Array]:
    threads = block.backend.threads
    too_few_to_share = len(points) < 32 * threads and block.values.size > 2**17 * threads
    return neighbors.top_k(_scan(block, distance), points, k, threads if too_few_to_share else 1, limits)


def within(
    block: Block,
    distance: ReducedDistance,
    algorithm: str,
    points: Array,
    radius: float,
    reserve: Callable[[int], None],
) -> tuple[Array, Array, Array]:
    if distance.family == "Gower":
        return portable.within(block, distance, algorithm, points, radius, reserve, reduced_distances_to)
    by_tree = tree_pays(block, distance, algorithm)

    def search(part: Block, queries: Array) -> tuple[Array, Array, Array]:
        fill = (_tree_search if by_tree else _scan)(part, distance)
        counts, reduced, rows = neighbors.within(fill, queries, radius, reserve)
        return np.repeat(np.arange(len(queries)), counts), reduced, rows

    return search(block, points) if by_tree else by_region.within(search, block, distance, points, radius)


def count_within(block: Block, distance: ReducedDistance, algorithm: str, points: Array, radius: float) -> Array:
    if distance.family == "Gower":
        return portable.count_within(block, distance, algorithm, points, radius, reduced_distances_to)
    by_tree = tree_pays(block, distance, algorithm)

    def count(part: Block, queries: Array) -> Array:
        return neighbors.count_within((_tree_search if by_tree else _scan)(part, distance), queries, radius)

    return count(block, points) if by_tree else by_region.count_within(count, block, distance, points, radius)


def tree_pays(block: Block, distance: ReducedDistance, algorithm: str) -> bool:
    if distance.compares_codes or block.n_features > MAX_FEATURES or block.n_rows >= 2**31 or algorithm == "brute":
        return False
    return algorithm == "tree" or block.n_rows >= _TREE_FROM_ROWS.get(max(block.n_features, 6), math.inf)


def _tree_search(block: Block, distance: ReducedDistance) -> neighbors.Search:
    return partial(search_tree, block.derived(_tree_of), family_of(distance), threads=block.backend.threads)


def _scan(block: Block, distance: ReducedDistance) -> neighbors.Search:
    return partial(_scanner(block, distance).search, family_of(distance))


def _scanner(block: Block, distance: ReducedDistance) -> Scanner:
    return block.derived(_code_scanner_of if distance.compares_codes else scanner_of)


def scanner_of(block: Block) -> Scanner:
    return Scanner(block.derived(engine_of), partial(budget, block.backend))


def _tree_of(block: Block) -> Tree:
    return build_tree(rows_of(block), block.backend.threads)


def _code_scanner_of(block: Block) -> Scanner:
    """Make a scanner that screens codes as they are stored, since they are only compared for equality."""
    narrow = block.values.dtype == np.float32
    engine = Engine(rows_of(block), 1.0, np.zeros(block.n_features), narrow, block.backend.threads)
    return Scanner(engine, partial(budget, block.backend))
