"""DBSCAN (Ester et al., 1996) links the core rows that lie within a radius of each other.

No neighbourhood is ever listed whole, so memory is linear whatever the radius. All distances are reduced distances.
"""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._density.neighborhood_sizes import has_enough_rows, has_enough_weight, whole_weights
from gpuclust.cluster._hierarchy.neighbor_lists import (
    NeighborLists,
    in_row_order,
    require_room,
    searched_lists,
    with_point_tree,
)
from gpuclust.cluster._hierarchy.outside_search import OutsideSearch, cheapest_components
from gpuclust.cluster._hierarchy.pointers import components_of, numbered_in_order, roots_of
from gpuclust.cluster._hierarchy.separation import Separations

# Lists have these lengths, and up to this `min_samples` their search also finds the core rows ("density" benchmarks).
_SHORTEST_LIST, _LONGEST_LIST, _MOST_LISTED = 7, 15, 40
_BYTES_PER_ROW = 64  # No route needs less than this.


def dbscan(pairs: Pairs, radius: float, min_samples: int, weights: Array | None) -> tuple[Array, Array]:
    """Return each row's cluster or -1, and the core rows. Clusters are numbered by their first core rows."""
    n_rows = pairs.n_rows
    require_room(pairs, _BYTES_PER_ROW, "DBSCAN")
    if weights is not None and not weights.all():
        return _ignoring_weightless_rows(pairs, radius, min_samples, weights)
    weights, enough = whole_weights(weights, min_samples)
    if (total := n_rows if weights is None else weights.sum()) < enough or n_rows == 1:
        return np.full(n_rows, 0 if total >= enough else -1, np.int32), np.arange(int(total >= enough))

    def link(tree: Any) -> tuple[Array, Array]:
        if tree is None:
            return _from_lists(pairs, radius, weights, enough)
        return _from_tree(tree, radius, np.ones(n_rows) if weights is None else weights[tree.rows], enough)

    groups, is_core = with_point_tree(pairs, link)
    core_rows = np.flatnonzero(is_core)
    return numbered_in_order(groups, n_rows, core_rows)[0], core_rows


def _from_tree(tree: Any, radius: float, weights: Array, enough: float) -> tuple[Array, Array]:
    is_core = tree.core_points(radius, weights, enough)
    parents = tree.link_core_points(radius, is_core)
    nearest = tree.nearest_core_points(radius, is_core)
    np.copyto(parents, nearest, where=nearest >= 0)
    return in_row_order(roots_of(parents), tree), in_row_order(is_core, tree)


def _from_lists(pairs: Pairs, radius: float, weights: Array | None, enough: float) -> tuple[Array, Array]:
    """Link what short lists of neighbours show. Only a row whose whole list is within the radius can have more."""
    k, every = int(enough) - 1 if weights is None and enough <= _MOST_LISTED else None, np.arange(pairs.n_rows)
    lists, kth = searched_lists(pairs, min(pairs.n_rows - 1, max(_SHORTEST_LIST, min(k or 0, _LONGEST_LIST))), k or 0)
    if weights is not None:
        is_core = has_enough_weight(pairs, radius, weights, enough)
    else:
        is_core = has_enough_rows(pairs, radius, int(enough)) if k is None else kth <= radius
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
    separations, is_bounded = Separations(pairs), False
    while (n_groups := np.count_nonzero(counts := np.bincount(groups[rows]))) > 1:
        asking = rows[cheapest_components(counts)[groups[rows]]]
        if is_bounded := not is_bounded and separations.pay(int(n_groups), len(rows), len(asking)):
            rows = rows[separations.floors(groups, rows, rows) <= radius]
            continue
        search = OutsideSearch(pairs, groups, np.zeros(pairs.n_rows), asking, np.full(len(asking), radius))
        edges = search.lightest_edges(rows)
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


def _ignoring_weightless_rows(pairs: Pairs, radius: float, min_samples: int, weights: Array) -> tuple[Array, Array]:
    """Cluster the rows that have weight, and label the others as new rows would be."""
    labels, counted = np.full(pairs.n_rows, -1, np.int32), np.flatnonzero(weights)
    labels[counted], core_rows = dbscan(pairs.subset(counted), radius, min_samples, weights[counted])
    _attach(pairs, radius, labels, np.flatnonzero(weights == 0), counted[core_rows])
    return labels, counted[core_rows]
