"""The merges of each family of linkages."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy.ward import ward_merges

# Lengths of neighbour lists, from the "linkage" benchmarks.
_WITH_A_TREE, _WITHOUT = 4, 16
_TREE_FEATURES, _PRODUCT_FEATURES = 7, 48
_PAIRING_ROWS = 1000


class Merges(NamedTuple):
    """A row from either side of each merge, and its height."""

    pairs: Array
    heights: Array

    def by_height(self) -> "Merges":
        """Equal heights keep their order."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.pairs[order], self.heights[order])

    def renumbered(self, rows: Array) -> "Merges":
        return Merges(rows[self.pairs], self.heights)

    def linkage(self) -> Array:
        return host_routines.merges.linkage_from(*self)


def joined(*parts: Merges) -> Merges:
    return Merges(*map(np.concatenate, zip(*parts, strict=True)))


def by_matrix(pairs: Pairs, rule: str) -> Merges:
    alternative = 'linkage="ward" and "single" need only linear memory, and so does DivisiveClustering.'
    if not (pairs.has_coordinates and pairs.block.n_features <= _TREE_FEATURES and pairs.n_rows >= _PAIRING_ROWS):
        return _sorted(
            Merges(*host_routines.chain.chain_merges(pairs.matrix(alternative), np.ones(pairs.n_rows), rule))
        )
    # Rows that are each other's nearest merge whatever else does. In few dimensions most are, which halves the matrix.
    require_memory(pairs.host, 4 * pairs.n_rows**2, f"The distances among {pairs.n_rows:,} rows", alternative)
    keys, rows = pairs.nearest(None, None, 2)
    every = np.arange(pairs.n_rows)
    nearest = np.where(rows[:, 0] == every, rows[:, 1], rows[:, 0])
    mutual = nearest[nearest] == every
    firsts = np.flatnonzero(mutual & (every < nearest))
    standing = np.r_[firsts, np.flatnonzero(~mutual)]
    matrix = _with_pairs_merged(pairs.subset(np.r_[standing, nearest[firsts]]), len(firsts), rule, alternative)
    later = Merges(*host_routines.chain.chain_merges(matrix, 1.0 + mutual[standing], rule)).renumbered(standing)
    return _sorted(joined(Merges(np.stack([firsts, nearest[firsts]], axis=1), pairs.distances(keys[firsts, 1])), later))


def _with_pairs_merged(pairs: Pairs, n_pairs: int, rule: str, alternative: str) -> Array:
    """The matrix once each of the first `n_pairs` rows has merged with its counterpart among the last."""
    size = pairs.n_rows - n_pairs
    out = checked_matrix(pairs.host, (size, size), np.float64, "distances", alternative)

    def fill(span: slice) -> None:
        own = np.arange(span.start, span.stop)
        host_routines.chain.fold_pairs(rule, pairs.from_rows(np.r_[own, own[own < n_pairs] + size]), n_pairs, out[span])

    list(pairs.block.backend.map_tiles(fill, size, pairs.block.backend.tile_rows(4 * pairs.n_rows, at_least=4)))
    return out


def _sorted(found: Merges) -> Merges:
    """Rounding may put a merge a hair below one that it builds on, and sorting would then take them out of order."""
    latest = [0.0] * (len(found.heights) + 1)
    for at, ((kept, gone), height) in enumerate(zip(found.pairs.tolist(), found.heights.tolist(), strict=True)):
        found.heights[at] = latest[kept] = max(height, latest[kept], latest[gone])
    return found.by_height()


def by_centres(pairs: Pairs, rule: str) -> Merges:
    """For Euclidean distances."""
    keys, rows = pairs.nearest(None, None, 2)
    firsts, sizes, copies = _copies(rows[:, 0])
    places = np.full(pairs.n_rows, -1)
    places[firsts] = np.arange(len(firsts))
    nearest, bounds = places[rows[firsts, 1]], keys[firsts, 1]
    nearest[(bounds == 0) | (sizes[nearest] > 1)] = -1
    points = to_host(pairs.block.points(pairs.block.backend.asarray(firsts)))
    points -= np.median(points[:: len(points) // 256 + 1], axis=0)  # so that an offset costs the centres no digits
    if rule == "ward" and points.shape[1] >= _PRODUCT_FEATURES:
        found, squares = _sorted(Merges(*ward_merges(pairs.host, points, sizes)))
    else:
        found, squares = host_routines.centroids.centre_merges(points, sizes, nearest, bounds, rule, pairs.host.threads)
    heights = np.sqrt(np.maximum.accumulate(squares) if rule == "ward" else squares)
    return joined(copies, Merges(firsts[found], heights))


def by_spanning_tree(pairs: Pairs, rule: str = "single") -> Merges:
    """Ties are broken by row numbers, so every path finds the same tree."""
    block, metric = pairs.block, pairs.metric
    in_tree = pairs.geometric and block.n_features <= _TREE_FEATURES and not metric.on_categories
    in_tree = in_tree and metric.reduced.rounds_alike and block.backend.kernels != "portable"
    family, tree, threads, n = None, None, pairs.host.threads, pairs.n_rows
    if in_tree:
        family, tree = host_routines.spanning.search_index(
            to_host(block.points()), metric.reduced.family, metric.p, threads
        )
        keys, rows = host_routines.spanning.own_lists(tree, family, min(n - 1, _WITH_A_TREE), threads)
    else:
        keys, rows = pairs.nearest(None, None, min(n, _WITHOUT))
    if pairs.geometric and n > _WITHOUT and (keys[:, -1] == 0).any():
        firsts, _, copies = _copies(np.where(keys[:, 0] == 0, np.minimum(rows[:, 0], np.arange(n)), np.arange(n)))
        return joined(copies, by_spanning_tree(pairs.subset(firsts)).renumbered(firsts)) if len(firsts) > 1 else copies
    edges, edge_keys, components = host_routines.spanning.spanning_forest(keys, rows, family, tree, threads)
    found = Merges(edges, edge_keys)
    if len(edges) < pairs.n_rows - 1:
        found = joined(found, _between_components(pairs, components))
    order = np.argsort(found.heights)
    if (same := np.diff(found.heights[order]) == 0).any():
        tied = order[places := np.flatnonzero(np.r_[same, False] | np.r_[False, same])]
        order[places] = tied[np.lexsort((found.pairs[tied, 1], found.pairs[tied, 0], found.heights[tied]))]
    return Merges(found.pairs[order], pairs.distances(found.heights[order]))


def _copies(originals: Array) -> tuple[Array, Array, Merges]:
    """From the first row at no distance from each: the first of each set of copies, the sizes, and the merges."""
    while (originals[originals] != originals).any():
        originals = originals[originals]
    is_first = originals == np.arange(len(originals))
    firsts, later = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    later = later[np.argsort(originals[later], kind="stable")]
    copies = Merges(np.stack([originals[later], later], axis=1), np.zeros(len(later)))
    return firsts, np.bincount(originals)[firsts].astype(np.float64), copies


def _between_components(pairs: Pairs, components: Array) -> Merges:
    """Prim's algorithm (1957), a component at a time: each pair of rows is compared at most once."""
    outside, keys, sources = np.arange(pairs.n_rows), np.full(pairs.n_rows, np.inf), np.zeros(pairs.n_rows, np.int64)
    edges, edge_keys, latest = [], [], np.bincount(components).argmax()
    while (staying := components[outside] != latest).any():
        added, outside, keys, sources = outside[~staying], outside[staying], keys[staying], sources[staying]
        new_keys, positions = (found[:, 0] for found in pairs.nearest(outside, added, 1))
        nearer = (new_keys < keys) | ((new_keys == keys) & (added[positions] < sources))
        keys[nearer], sources[nearer] = new_keys[nearer], added[positions[nearer]]
        tied = np.flatnonzero(keys == keys.min())
        ends = np.sort([outside[tied], sources[tied]], axis=0)
        best = np.lexsort(ends[::-1])[0]
        edges.append(ends[:, best])
        edge_keys.append(keys[tied[best]])
        latest = components[outside[tied[best]]]
    return Merges(np.array(edges), np.array(edge_keys))


def cut(linkage: Array, n_clusters: int) -> Array:
    """Host labels of exactly this many groups."""
    return host_routines.merges.cut(linkage, n_clusters)
