"""The linkages and the density methods start from each row's nearest other rows, which are listed here."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.memory import require_memory
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs

Result = TypeVar("Result")

_TREE_FEATURES = 7  # Up to here, the tree kernels sum a pair's features in the same order as every other search.
_MOST_ENTRIES = 2**23  # Lists that are longer than they need be kept are found in batches of this many entries.


class NeighborLists(NamedTuple):
    """These are each row's nearest others, by reduced distance and then by row."""

    reduced: Array
    rows: Array

    def originals(self) -> Array:
        """Return the first row that lies at no distance from each row, which is the row itself if it is no copy."""
        every = np.arange(len(self.rows))
        return np.where(self.reduced[:, 0] == 0, np.minimum(self.rows[:, 0], every), every)


def in_row_order(by_position: Array, tree: Any) -> Array:
    """Put an array that is in the order of a k-d tree back in the order of the rows."""
    by_row = np.empty_like(by_position)
    by_row[tree.rows] = by_position
    return by_row


def require_room(pairs: Pairs, bytes_per_row: int, what: str) -> None:
    """Refuse, before any search, work whose state for each row cannot fit in the host's memory."""
    require_memory(pairs.host, bytes_per_row * pairs.n_rows, f"{what} of {pairs.n_rows:,} rows", "Cluster a sample.")


def with_point_tree(pairs: Pairs, job: Callable[[Any], Result]) -> Result:
    """Call `job` with a k-d tree of the rows, or with None if no tree suits them or the router wants no kernels.

    A job gives the same result either way, and changes nothing outside itself.
    """
    n_rows, distance = pairs.n_rows, pairs.metric.reduced
    has_boxes = pairs.geometric and distance.rounds_alike and not (distance.compares_codes or pairs.metric.precomputed)
    is_narrow = pairs.block.n_features <= _TREE_FEATURES and not pairs.block.is_sparse
    if not (has_boxes and is_narrow) or pairs.block.has_empty_rows or n_rows >= 2**31:
        return job(None)

    def run(compiled: bool) -> Result:
        result = job(_point_tree(pairs) if compiled else None)
        pairs.host.record.fused |= compiled
        return result

    # Without the tree, the lists cost about 8 us a row, and a share of all the pairs is screened.
    return host_routines.compiled_or_plain(pairs.host, "point_tree", n_rows * (8000 + n_rows / 2) / 1e9, run)


def _point_tree(pairs: Pairs) -> Any:
    points, metric = pairs.block.on_host().points(), pairs.metric
    return host_routines.spanning.search_index(points, metric.reduced.family, metric.p, pairs.host.threads)


def neighbor_lists(pairs: Pairs, length: int, length_with_a_tree: int) -> NeighborLists:
    """List the nearest others of each of two or more rows, for a compiled host routine."""

    def search(tree: Any) -> NeighborLists:
        k = min(pairs.n_rows - 1, length if tree is None else length_with_a_tree)
        if tree is None:
            return searched_lists(pairs, k, 0)[0]
        reduced, positions, _ = tree.nearest_others(k, k)
        return NeighborLists(in_row_order(reduced, tree), in_row_order(tree.rows[positions].astype(np.int64), tree))

    return with_point_tree(pairs, search)


def searched_lists(pairs: Pairs, length: int, k: int) -> tuple[NeighborLists, Array]:
    """List each row's `length` nearest others, and give its reduced distance to the k-th, which is 0 if k is.

    Both numbers must be less than that of the rows.
    """
    n_rows, depth = pairs.n_rows, max(length, k) + 1
    if k <= length or n_rows * depth <= _MOST_ENTRIES:
        return _without_own_rows(np.arange(n_rows), *pairs.nearest(None, None, depth), length, k)
    lists, kth = NeighborLists(np.empty((n_rows, length)), np.empty((n_rows, length), np.int64)), np.empty(n_rows)
    for span in spans(n_rows, _MOST_ENTRIES // depth + 1):
        rows = np.arange(span.start, span.stop)
        found, kth[span] = _without_own_rows(rows, *pairs.nearest(rows, None, depth), length, k)
        lists.reduced[span], lists.rows[span] = found
    return lists, kth


def kth_distances(pairs: Pairs, rows: Array, k: int) -> Array:
    """Find the reduced distance from each of these rows to its k-th nearest, counting itself."""
    batches = spans(len(rows), _MOST_ENTRIES // k + 1)
    return np.concatenate([pairs.nearest(rows[span], None, k)[0][:, -1].copy() for span in batches])


def _without_own_rows(own: Array, reduced: Array, rows: Array, length: int, k: int) -> tuple[NeighborLists, Array]:
    kth, reduced, rows = reduced[:, k].copy(), reduced[:, : length + 1], rows[:, : length + 1]
    if (rows[:, 0] == own).all():
        return NeighborLists(reduced[:, 1:].copy(), rows[:, 1:].copy()), kth
    # A row with many earlier copies is missing from its own list, which then drops its last entry instead.
    is_other = rows != own[:, None]
    is_other[:, -1] &= ~is_other.all(axis=1)
    return NeighborLists(reduced[is_other].reshape(len(own), -1), rows[is_other].reshape(len(own), -1)), kth
