"""The rows that a neighbour search looks among, kept with whatever index has been built on them."""

import sys
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.stores import Store
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.neighbors import Search
from gpuclust.neighbors._queries import Query

_HEADROOM = 2.0**10  # queries this much larger than the rows need no new index


class NeighborIndex:
    """Stored on the host, so that a model pickles and loads anywhere; the index is rebuilt where it is next used.

    Rows that are streamed or spread over a cluster are only referred to.
    """

    def __init__(self, backend: Backend, metric: Metric, rows: Matrix, algorithm: str, shared_with: Any = None) -> None:
        self.held = not isinstance(rows.values, Store)
        values = to_host(rows.values) if self.held else rows.values
        if self.held and _may_be_callers(values, shared_with):
            values = backend.host_copy(values)
        self._values = values
        self._metric, self._magnitude, self._algorithm = metric, rows.magnitude, algorithm
        self._indexed: tuple[Block, float, float] | None = None
        self.n_rows = values.shape[0]
        self.query(backend, None)  # This checks the rows, and has the router record how they will be searched.

    def query(self, backend: Backend, points: Matrix | None) -> Query:
        """For `points`, or for each row among the others if None."""
        block, scale, reach = self._index(backend, max(self._magnitude, 0 if points is None else points.magnitude))
        queries = block if points is None else for_metric(backend, self._metric, points.values, reach, "X")[0]
        search = Search.plan(block, self._metric, queries.n_rows, self._algorithm)
        return Query(source_of(block), queries, search, scale, leave_self_out=points is None)

    def _index(self, backend: Backend, magnitude: float) -> tuple[Block, float, float]:
        """The block, which carries the index; its scale; and the magnitude that it is good for."""
        indexed = self._indexed
        if indexed is None or indexed[0].backend != backend or not indexed[2] / _HEADROOM**2 <= magnitude <= indexed[2]:
            reach = min(magnitude * _HEADROOM, sys.float_info.max)
            block, scale = for_metric(
                backend,
                self._metric,
                backend.asarray(self._values) if self.held else self._values.on(backend),
                reach,
                "X",
            )
            indexed = self._indexed = block, scale, reach
        return indexed

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_indexed": None}


def _may_be_callers(values: Array, X: Any) -> bool:
    """Whether the caller could still write to `values`, rather than it being a conversion of `X` made here."""
    return X is not None and (not values.flags.owndata or values is X or not isinstance(X, np.ndarray | list | tuple))


def subset(backend: Backend, matrix: Matrix, metric: Metric, rows: Array, among: Array) -> Matrix:
    """Some `rows` of a matrix, to be compared with the rows `among`."""
    values = backend.xp.take(matrix.values, backend.asarray(rows), axis=0)
    if metric.precomputed:
        values = backend.xp.take(values, backend.asarray(among), axis=1)
    return matrix._replace(values=values)
