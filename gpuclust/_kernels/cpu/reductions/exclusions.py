"""A scan can leave out the rows of each query's own group, which is how spanning trees find edges out of components."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.launch import round_up
from gpuclust._kernels.cpu.reductions.cells import BUNDLE, CELL_ROWS
from gpuclust._kernels.cpu.simd.target import TILE
from gpuclust._kernels.cpu.simd.vectors import bits, item, load


class Exclusions(NamedTuple):
    """These are groups, in the order of the scan and padded to whole cells. No query wants a row of group -1."""

    of_rows: Array
    of_queries: Array
    of_cells: Array
    """This holds the one group that each cell has besides -1, or else -1."""


_NO_GROUPS = np.empty(0, np.int32)
NO_EXCLUSIONS = Exclusions(_NO_GROUPS, _NO_GROUPS, _NO_GROUPS)


def exclusions_for(of_rows: Array, of_queries: Array, row_order: Array, query_order: Array) -> Exclusions:
    """Arrange the groups for a scan. An empty order leaves them as they are."""
    cells = _arranged(of_rows, row_order).reshape(-1, CELL_ROWS)
    highest = cells.max(axis=1, keepdims=True)
    is_pure = ((cells == highest) | (cells < 0)).all(axis=1)
    return Exclusions(cells.ravel(), _arranged(of_queries, query_order), np.where(is_pure, highest[:, 0], -1))


def _arranged(groups: Array, order: Array) -> Array:
    out = np.full(round_up(len(groups), CELL_ROWS), -1, np.int32)
    out[: len(groups)] = groups.take(order) if order.size else groups
    return out


@inlined
def rows_outside(exclusions: Exclusions, start: int, place: int) -> Any:
    """Set a bit for each row of the tile from position `start` that the query at a place may want."""
    groups = load(exclusions.of_rows, start, TILE)
    return bits(groups != item(exclusions.of_queries, place)) & bits(groups >= 0)


@inlined
def queries_outside(exclusions: Exclusions, cell: int, place: int) -> Any:
    """Set a bit for each query of a bundle whose group is not the only one in the cell."""
    return bits(load(exclusions.of_queries, place, BUNDLE) != item(exclusions.of_cells, cell))
