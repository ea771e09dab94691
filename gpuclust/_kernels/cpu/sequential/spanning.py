"""Borůvka's algorithm (1926) joins each component to the nearest row outside it, in rounds.

Edges are ordered by reduced distance, then by their lower row, and then by their higher row. Lists of each row's
nearest neighbours give most of the edges. A row whose list has run out is looked up in a k-d tree, if there is one.
Without a tree, a component that needs such a row has to wait.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.rows import rows_from
from gpuclust._kernels.cpu.kdtree.build import Tree, build_tree
from gpuclust._kernels.cpu.kdtree.self_join import Join, join_tree
from gpuclust._kernels.cpu.launch import readonly
from gpuclust._kernels.cpu.lazy_compiler import in_form
from gpuclust._kernels.cpu.sequential import merges
from gpuclust._kernels.cpu.simd.vectors import item, maximum, minimum, store

root_of = in_form(merges.root_of, True)


class Forest(NamedTuple):
    """The state of each row and component, and the edges so far. A component is named by one of its rows."""

    parents: Array
    cursors: Array
    """This counts the entries of each row's list that are known to be in the row's own component."""
    bounds: Array
    """This is at most the reduced distance to the nearest row outside, and equals it if `outside` is not -1."""
    outside: Array
    least_distances: Array
    least_edges: Array
    """These two hold the shortest edge out of each component so far."""
    pairs: Array
    distances: Array


@inlined
def _offer(forest: Forest, own: int, distance: float, row: int, other: int) -> None:
    if distance <= item(forest.least_distances, own):
        low, high = minimum(row, other), maximum(row, other)
        if distance < item(forest.least_distances, own) or (low, high) < (
            forest.least_edges[own, 0],
            forest.least_edges[own, 1],
        ):
            forest.least_distances[own], forest.least_edges[own, 0], forest.least_edges[own, 1] = distance, low, high


@kernel
def _read_lists(forest: Forest, list_distances: Array, list_rows: Array, wait: bool) -> None:
    parents, (n_rows, length) = forest.parents, list_rows.shape
    for row in range(n_rows):
        store(parents, row, root_of(parents, row))
        store(forest.least_distances, row, np.inf)
    for row in range(n_rows):
        own, other = item(parents, row), item(forest.outside, row)
        if other >= 0 and item(parents, other) == own:
            other, cursor = -1, item(forest.cursors, row)
            while other < 0 and cursor < length:
                store(forest.bounds, row, item(list_distances, row * length + cursor))
                if item(parents, item(list_rows, row * length + cursor)) != own:
                    other = item(list_rows, row * length + cursor)
                cursor += 1
            forest.cursors[row], forest.outside[row] = cursor, other
        if other >= 0:
            _offer(forest, own, item(forest.bounds, row), row, other)
    for row in range(n_rows if wait else 0):
        if item(forest.outside, row) < 0 and item(forest.bounds, row) <= item(
            forest.least_distances, item(parents, row)
        ):
            store(forest.least_distances, item(parents, row), np.inf)


@kernel
def _set_limits(forest: Forest, limits: Array) -> None:
    """Set a search radius for each row that may hold its component's shortest edge, but whose list has run out."""
    for row in range(limits.size):
        least = item(forest.least_distances, item(forest.parents, row))
        store(limits, row, least if item(forest.outside, row) < 0 and item(forest.bounds, row) <= least else -1.0)


@kernel
def _offer_found(forest: Forest, limits: Array) -> None:
    for row in range(limits.size):
        if item(limits, row) >= 0 and item(forest.outside, row) >= 0:
            _offer(forest, item(forest.parents, row), item(forest.bounds, row), row, item(forest.outside, row))


@kernel
def _add_edges(forest: Forest, n_edges: int) -> int:
    for own in range(forest.parents.size):
        if item(forest.least_distances, own) < np.inf:
            low, high = forest.least_edges[own, 0], forest.least_edges[own, 1]
            first, second = root_of(forest.parents, low), root_of(forest.parents, high)
            if first != second:
                store(forest.parents, maximum(first, second), minimum(first, second))
                forest.pairs[n_edges, 0], forest.pairs[n_edges, 1], forest.distances[n_edges] = (
                    low,
                    high,
                    forest.least_distances[own],
                )
                n_edges += 1
    return n_edges


def search_index(points: Array, family: str, p: float, threads: int) -> tuple[Any, Tree]:
    """Return the kernels' form of a metric family, and a k-d tree of the float64 `points`."""
    return getattr(families, family)(p), build_tree(rows_from(points), threads)


def neighbor_lists(tree: Tree, metric: Any, k: int, threads: int) -> tuple[Array, Array]:
    """Return the reduced distances and the numbers of each row's k nearest other rows."""
    n = len(tree.rows)
    join = Join(np.full(n, np.inf), np.empty((n, k)), np.empty((n, k), np.int64))
    join_tree(tree, metric, np.arange(n), join, threads)
    return join.distances, join.rows


def spanning_forest(
    list_distances: Array, list_rows: Array, metric: Any, tree: Tree | None, threads: int
) -> tuple[Array, Array, Array]:
    """Return the ends and reduced lengths of edges of the minimum spanning tree, and each row's component.

    With a `tree`, all the edges are found.
    """
    n, lists = len(list_rows), (readonly(list_distances), readonly(list_rows))
    least, pairs = np.zeros((2, n, 2), np.int64)
    forest = Forest(
        np.arange(n), np.zeros(n, np.int64), np.zeros(n), np.arange(n), np.empty(n), least, pairs, np.empty(n)
    )
    n_edges, before = 0, -1
    join = Join(np.empty(n), forest.bounds[:, None], forest.outside[:, None])
    while before < n_edges < n - 1:
        _read_lists(forest, *lists, tree is None)
        if tree is not None:
            _set_limits(forest, join.limits)
            if (join.limits >= 0).any():
                join_tree(tree, metric, forest.parents, join, threads)
                _offer_found(forest, join.limits)
        before, n_edges = n_edges, _add_edges(forest, n_edges)
    return forest.pairs[:n_edges], forest.distances[:n_edges], forest.parents
