"""This module runs a body's searches one region at a time, on the data that `regions` finds worth splitting.

Each function takes a body's search of one block, and gives the same answer as that search would on the whole block.
Only the CPU splits its data, because looking at a sample would make a GPU wait.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import SORT_CYCLES, interruptible
from gpuclust._data.block import Block
from gpuclust._kernels.reduced_distances import ReducedDistance
from gpuclust._kernels.regions import HEADROOM, Region, Regions, split

Label = Callable[[Array], Array]
"""Such a function takes centres, and gives each row the index of its nearest one."""
TopK = Callable[[Block, ReducedDistance, Array, int, Array | None], tuple[Array, Array]]
"""Such a function finds each point's k nearest rows. If it is given a limit for each point, it may fill the places of
the rows that are not below the limit with the limit itself and any row number."""

# Centres lie farther apart than neighbouring rows, so a coarser screen can tell them apart (benchmarks/cliffs.py).
_SHARPNESS_FOR_NEIGHBORS, _SHARPNESS_FOR_CENTERS = 2.0**6, 2.0**10
# For less than this, looking at a sample would add noticeably to the time that ordinary data takes.
_LEAST_ROWS, _LEAST_PAIRS, _LEAST_LABELLING_WORK, _EXPECTED_PASSES = 2048, 2**15, 2**24, 8
_MAX_FEATURES = 2**16  # The clipping of centres in `labeller` is proved up to this width.
_MARGIN = 1 - 2.0**-40  # This outweighs the rounding of a reduced distance.


def _for_centers(block: Block) -> Regions | None:
    return split(block, _SHARPNESS_FOR_CENTERS)


def _for_neighbors(block: Block) -> Regions | None:
    return split(block, _SHARPNESS_FOR_NEIGHBORS)


def regions_for_centers(block: Block, n_centers: int, repeated: bool = False) -> Regions | None:
    """Return the regions in which to label the block's rows, or None if it is best labelled whole."""
    work = block.n_rows * (n_centers + 32) * (block.n_features + 8) * (_EXPECTED_PASSES if repeated else 1)
    pairs = block.n_rows * n_centers * (_EXPECTED_PASSES if repeated else 1)
    large = block.n_rows >= _LEAST_ROWS and pairs >= _LEAST_PAIRS and work >= _LEAST_LABELLING_WORK
    worth_a_look = block.backend.on_host and large
    return block.derived(_for_centers) if worth_a_look and block.n_features <= _MAX_FEATURES else None


def labeller(make: Callable[[Block, int, bool], Label], block: Block, n_centers: int, repeated: bool) -> Label:
    """Make a function that labels the block's rows, from those that `make` gives for each region."""
    if (regions := regions_for_centers(block, n_centers, repeated)) is None:
        return make(block, n_centers, repeated)
    parts = [region.block for region in regions.parts]
    labellers = [make(part, n_centers, repeated) for part in parts]

    def label(centers: Array) -> Array:
        # Centres are clipped to a region's magnitude M, which changes no label. Unless M is the whole block's, so that
        # nothing is clipped, the rows and the smallest centre have coordinates of at most M / 2**10. They are then
        # within sqrt(d) M / 2**9 of each other, while a clipped centre is nearly M away from every row.
        labels = np.empty(block.n_rows, np.int32)
        smallest = float(np.abs(centers).max(axis=1).min())
        needed = min(block.magnitude, HEADROOM * smallest)
        for at, region in enumerate(regions.parts):
            if parts[at].magnitude < needed:
                parts[at] = replace(parts[at], magnitude=min(block.magnitude, HEADROOM * needed))
                labellers[at] = make(parts[at], n_centers, repeated)
            limit = parts[at].magnitude
            labels[region.rows] = labellers[at](np.clip(centers, -limit, limit) if limit < block.magnitude else centers)
        return labels

    return label


def regions_to_search(block: Block, distance: ReducedDistance) -> Regions | None:
    """Return the regions that a search visits in turn, or None if it takes the block whole."""
    has_geometry = not distance.compares_codes and distance.family != "Given"
    return (
        block.derived(_for_neighbors)
        if block.backend.on_host and has_geometry and block.n_rows >= _LEAST_ROWS
        else None
    )


def _visits(
    region: Region, distance: ReducedDistance, points: Array, chosen: Array, limits: Array | float
) -> Iterator[tuple[Block, Array]]:
    """Yield those `chosen` points that may have a row of the region within their limits, with a block to search.

    No row is nearer to a point than the region's box is, in any coordinate. So none has a smaller reduced distance.
    """
    some = points[chosen]
    gaps = some - np.minimum(np.maximum(some, region.box[0]), region.box[1])
    near = distance.of_differences(region.block.backend.xp, gaps) * _MARGIN <= limits
    chosen, fit = chosen[near], np.abs(some[near]).max(axis=1) <= region.block.magnitude
    for block, visitors in ((region.block, chosen[fit]), (region.coarse, chosen[~fit])):
        if len(visitors):
            yield block, visitors


def top_k(search: TopK, block: Block, distance: ReducedDistance, points: Array, k: int) -> tuple[Array, Array]:
    """Search each point's own region first. What it finds there rules out most or all of the other regions."""
    if (regions := regions_to_search(block, distance)) is None:
        return search(block, distance, points, k, None)
    reduced, rows = np.full((len(points), k), np.inf), np.full((len(points), k), block.n_rows)
    homes = list(zip(regions.parts, regions.homes(points), strict=True))
    for region, own in homes:
        for part, visitors in _visits(region, distance, points, own, np.inf):
            count = min(k, part.n_rows)
            reduced[visitors, :count], found = search(part, distance, points[visitors], count, None)
            rows[visitors, :count] = region.rows[found]
    for region, own in homes:
        others = np.delete(np.arange(len(points)), own)
        for part, visitors in _visits(region, distance, points, others, reduced[others, -1]):
            limits = np.nextafter(reduced[visitors, -1], np.inf)  # A row that ties may still have a lower number.
            more, found = search(part, distance, points[visitors], min(k, part.n_rows), limits)
            gained = more[:, 0] < limits
            visitors, found = visitors[gained], region.rows.take(found[gained], mode="clip")
            both = np.hstack([rows[visitors], found]), np.hstack([reduced[visitors], more[gained]])
            best = interruptible(SORT_CYCLES * both[0].size, np.lexsort, both)[:, :k]
            rows[visitors], reduced[visitors] = (np.take_along_axis(each, best, axis=1) for each in both)
    return reduced, rows


def within(
    search: Callable[[Block, Array], Sequence[Array]],
    block: Block,
    distance: ReducedDistance,
    points: Array,
    radius: float,
) -> tuple[Array, Array, Array]:
    """List the (point, reduced distance, row) triples within `radius`, sorted in that order."""
    if (regions := regions_to_search(block, distance)) is None:
        queries, reduced, rows = search(block, points)
        return queries, reduced, rows
    parts = [(np.arange(0), np.empty(0), np.arange(0))]
    for region in regions.parts:
        for part, visitors in _visits(region, distance, points, np.arange(len(points)), radius):
            queries, reduced, rows = search(part, points[visitors])
            parts.append((visitors[queries], reduced, region.rows[rows]))
    queries, reduced, rows = map(np.concatenate, zip(*parts, strict=True))
    # Each part is sorted already, so only the points that found rows in several regions need a full sort.
    order = np.argsort(queries, kind="stable")
    n_regions = np.sum([np.bincount(part[0], minlength=len(points)) > 0 for part in parts], axis=0)
    places = np.flatnonzero(n_regions[queries[order]] > 1)
    mixed = order[places]
    order[places] = mixed[
        interruptible(SORT_CYCLES * len(mixed), np.lexsort, (rows[mixed], reduced[mixed], queries[mixed]))
    ]
    return queries[order], reduced[order], rows[order]


def count_within(
    count: Callable[[Block, Array], Array], block: Block, distance: ReducedDistance, points: Array, radius: float
) -> Array:
    """Count the rows within `radius` of each point."""
    if (regions := regions_to_search(block, distance)) is None:
        return count(block, points)
    counts = np.zeros(len(points), np.int64)
    for region in regions.parts:
        for part, visitors in _visits(region, distance, points, np.arange(len(points)), radius):
            counts[visitors] += count(part, points[visitors])
    return counts
