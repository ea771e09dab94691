"""DBSCAN (Ester et al., 1996) links the core rows that lie within a radius of each other.

No neighbourhood is ever listed whole, so memory is linear whatever the radius. All distances are reduced distances.
"""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.neighbor_lists import (
    NeighborLists,
    in_row_order,
    require_room,
    searched_lists,
    with_point_tree,
)
from gpuclust.cluster._hierarchy.outside_search import OutsideSearch, cheapest_components
from gpuclust.cluster._hierarchy.pointers import components_of, numbered_in_order, roots_of
from gpuclust.cluster._hierarchy.separation import separation_pays, separations

_SHORTEST_LIST, _LONGEST_LIST = 7, 15  # These come from the "density" benchmarks.
_GROWTH, _MOST_ENTRIES = 8, 2**21
_BYTES_PER_ROW = 64  # No route needs less than this.


def dbscan(pairs: Pairs, radius: float, min_samples: int, weights: Array | None) -> tuple[Array, Array]:
    """Return each row's cluster or -1, and the core rows. Clusters are numbered by their first core rows."""
    n_rows = pairs.n_rows
    require_room(pairs, _BYTES_PER_ROW, "DBSCAN")
    if weights is not None and not weights.all():
        return _ignoring_weightless_rows(pairs, radius, min_samples, weights)
    is_core = None if weights is None else _has_enough_weight(pairs, radius, min_samples, weights)
    if n_rows == 1 or (weights is None and min_samples > n_rows):
        is_core = np.full(n_rows, min_samples == 1) if is_core is None else is_core
        return is_core.astype(np.int32) - 1, np.flatnonzero(is_core)

    def link(tree: Any) -> tuple[Array, Array]:
        if tree is None:
            return _from_lists(pairs, radius, min_samples, is_core)
        return _from_tree(tree, radius, min_samples, is_core)

    groups, is_core = with_point_tree(pairs, link)
    core_rows = np.flatnonzero(is_core)
    return numbered_in_order(groups, n_rows, core_rows)[0], core_rows


def _from_tree(tree: Any, radius: float, min_samples: int, is_core: Array | None) -> tuple[Array, Array]:
    is_core = tree.core_points(radius, min_samples) if is_core is None else is_core[tree.rows]
    parents = tree.link_core_points(radius, is_core)
    nearest = tree.nearest_core_points(radius, is_core)
    np.copyto(parents, nearest, where=nearest >= 0)
    return in_row_order(roots_of(parents), tree), in_row_order(is_core, tree)


def _from_lists(pairs: Pairs, radius: float, min_samples: int, is_core: Array | None) -> tuple[Array, Array]:
    """Link what short lists of neighbours show. Only a row whose whole list is within the radius can have more."""
    k, every = min_samples - 1 if is_core is None else 0, np.arange(pairs.n_rows)
    lists, kth = searched_lists(pairs, min(pairs.n_rows - 1, max(_SHORTEST_LIST, min(k, _LONGEST_LIST))), k)
    is_core = kth <= radius if is_core is None else is_core
    is_near_core, has_more = (lists.reduced <= radius) & is_core[lists.rows], lists.reduced[:, -1] <= radius
    rows, places = np.nonzero(is_near_core & is_core[:, None])
    groups = components_of(pairs.n_rows, rows, lists.rows[rows, places])
    groups = _link_unlisted(pairs, radius, lists, groups, every[is_core & has_more])
    is_border = ~is_core & is_near_core.any(axis=1)
    groups[is_border] = groups[lists.rows[is_border, is_near_core[is_border].argmax(axis=1)]]
    _attach(pairs, radius, groups, every[~is_core & ~is_border & has_more], every[is_core])
    return groups, is_core


def _link_unlisted(pairs: Pairs, radius: float, lists: NeighborLists, groups: Array, rows: Array) -> Array:
    """Unite the groups that have `rows` within the radius. A row with none outside its group drops out for good."""
    if pairs.geometric:
        rows = rows[lists.originals()[rows] == rows]
    is_bounded = False
    while (n_groups := np.count_nonzero(counts := np.bincount(groups[rows]))) > 1:
        asking = rows[cheapest_components(counts)[groups[rows]]]
        if is_bounded := not is_bounded and separation_pays(pairs, int(n_groups), len(asking)):
            rows = rows[separations(pairs, groups, rows) <= radius]
            continue
        edges = OutsideSearch(pairs, groups, np.zeros(pairs.n_rows)).lightest_edges(asking, rows)
        links = edges.weights <= radius
        groups = components_of(pairs.n_rows, groups[asking[links]], groups[edges.others[links]])[groups]
        rows = np.setdiff1d(rows, asking[~links], assume_unique=True)
    return groups


def _attach(pairs: Pairs, radius: float, groups: Array, rows: Array, core_rows: Array) -> None:
    """Put each of these rows in the group of its nearest core row, if that is within the radius."""
    if len(rows) and len(core_rows):
        reduced, nearest = pairs.nearest(rows, core_rows, 1)
        is_near = reduced[:, 0] <= radius
        groups[rows[is_near]] = groups[core_rows[nearest[is_near, 0]]]


def _has_enough_weight(pairs: Pairs, radius: float, enough: int, weights: Array) -> Array:
    """List ever more of each row's nearest, until they weigh enough or reach past the radius."""
    is_core, k = np.zeros(pairs.n_rows, bool), enough
    with np.errstate(over="ignore"):
        rows = np.arange(pairs.n_rows if weights.sum() * (1 + 2.0**-30) >= enough else 0)
        while len(rows):
            k, unsure = min(k, pairs.n_rows), []
            for span in spans(len(rows), _MOST_ENTRIES // k + 1):
                reduced, nearest = pairs.nearest(some := rows[span], None, k)
                is_core[some] = np.where(reduced <= radius, weights[nearest], 0).sum(axis=1) >= enough
                unsure.append(some[~is_core[some] & (reduced[:, -1] <= radius)])
            rows, k = np.concatenate(unsure) if k < pairs.n_rows else rows[:0], k * _GROWTH
    return is_core


def _ignoring_weightless_rows(pairs: Pairs, radius: float, min_samples: int, weights: Array) -> tuple[Array, Array]:
    """Cluster the rows that have weight, and label the others as new rows would be."""
    labels, counted = np.full(pairs.n_rows, -1, np.int32), np.flatnonzero(weights)
    labels[counted], core_rows = dbscan(pairs.subset(counted), radius, min_samples, weights[counted])
    _attach(pairs, radius, labels, np.flatnonzero(weights == 0), counted[core_rows])
    return labels, counted[core_rows]
