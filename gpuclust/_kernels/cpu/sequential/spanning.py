"""Spanning trees and DBSCAN search a k-d tree for its own points here, when there are few features."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.engine import families
from gpuclust._kernels.cpu.engine.rows import rows_from
from gpuclust._kernels.cpu.kdtree import edges_out, kth_nearest, radius_links, self_join
from gpuclust._kernels.cpu.kdtree.build import Tree, build_tree


class PointTree(NamedTuple):
    """Every array here is in the tree's order and refers to positions in it. All distances are reduced distances."""

    tree: Tree
    metric: Any
    threads: int

    @property
    def rows(self) -> Array:
        """This holds the row at each position."""
        return self.tree.rows

    def nearest_others(self, length: int, k: int) -> tuple[Array, Array, Array]:
        """List the distances and positions of each point's `length` nearest others, and its distance to the k-th."""
        reduced, others, kth = self_join.nearest_others(
            self.tree, self.metric, length, k if length < k <= self_join.MAX_K else length, self.threads
        )
        if k > self_join.MAX_K:
            kth = kth_nearest.kth_nearest(self.tree, self.metric, k + 1, self.threads)
        elif k < length:
            kth = reduced[:, k - 1].copy() if k else np.zeros(len(kth))
        return reduced, others, kth

    def search_edges_out(self, *arrays: Array) -> None:
        """Find at least the lightest edge out of each component. The arrays are those of an `EdgeSearch`."""
        edges_out.search_edges_out(self.tree, self.metric, edges_out.EdgeSearch._make((*arrays, True)), self.threads)

    def core_points(self, radius: float, weights: Array, enough: float) -> Array:
        """Say for each point whether those within `radius`, itself included, weigh `enough`. It alters `weights`."""
        return radius_links.core_points(self.tree, self.metric, radius, weights, enough, self.threads)

    def link_core_points(self, radius: float, is_core: Array) -> Array:
        """Return a forest in which core points within `radius` of each other share a tree."""
        return radius_links.link_core_points(self.tree, self.metric, radius, is_core, self.threads)

    def nearest_core_points(self, radius: float, is_core: Array) -> Array:
        """Give each point that is not a core point its nearest one within `radius`. All other points get -1."""
        n = len(is_core)
        found = np.zeros(n), np.zeros(n), np.ones(n), np.empty(n), np.full(n, -1)
        search = edges_out.EdgeSearch(is_core.astype(np.int64), *found, np.array([radius, -1.0]), False)
        edges_out.search_edges_out(self.tree, self.metric, search, self.threads)
        return search.others


def search_index(points: Array, family: str, p: float, threads: int) -> PointTree:
    """Build a k-d tree of the float64 `points`, for a family of metrics."""
    return PointTree(build_tree(rows_from(points), threads), getattr(families, family)(p), threads)
