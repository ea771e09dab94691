"""The rows that a neighbour search looks among, kept with whatever index has been built on them."""

import sys
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.convert import working_dtype
from gpuclust._backend.memory import require_memory
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.ownership import may_be_referred_to, may_share_memory, private_copy
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.stores import SlicedStore, Store
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.neighbors import Search
from gpuclust.neighbors._queries import Query

_HEADROOM = 2.0**10  # Queries up to this many times as large as the rows need no new index.


class NeighborIndex:
    """Training rows, kept on the host so that a model loads anywhere. The index is built where it is next used.

    Rows from a large file or a Dask array are only referred to. All others are the model's own.
    """

    def __init__(self, backend: Backend, metric: Metric, rows: Matrix, algorithm: str, shared_with: Any = None) -> None:
        """Keep `rows`, copying them if they could share memory with `shared_with`, the input that they came from."""
        values, streamed = rows.values, isinstance(rows.values, Store)
        if not streamed:
            values = to_host(values)
            if shared_with is not None and may_share_memory(values, shared_with):
                values = private_copy(values, backend)
        elif shared_with is not None and not may_be_referred_to(shared_with):
            values = private_copy(shared_with, backend)
        self._keep(metric, Matrix(values, rows.magnitude), algorithm, streamed)
        self.query(backend, None)  # This checks the rows, and has the router record how they will be searched.

    @classmethod
    def restore(cls, metric: Metric, values: Array, algorithm: str) -> "NeighborIndex":
        """Rebuild an index from the result of `host_rows`, without loading any kernel."""
        magnitude = max(float(np.fmax.reduce(values, axis=None)), -float(np.fmin.reduce(values, axis=None)))
        index = object.__new__(cls)
        index._keep(metric, Matrix(values, magnitude), algorithm, streamed=False)
        index._index(resolve_backend("numpy", None), magnitude)  # This checks the rows.
        return index

    @property
    def held(self) -> bool:
        """Whether the rows are the model's own, and not only referred to."""
        return not isinstance(self._values, Store)

    def query(self, backend: Backend, points: Matrix | None) -> Query:
        """Plan a search for `points`, or for each row among the others if that is None."""
        block, scale, reach = self._index(backend, max(self._magnitude, 0 if points is None else points.magnitude))
        queries = block if points is None else for_metric(backend, self._metric, points.values, reach, "X")[0]
        search = Search.plan(block, self._metric, queries.n_rows, self.algorithm)
        return Query(source_of(block), queries, search, scale, leave_self_out=points is None)

    def host_rows(self) -> Array:
        """Return the rows as a float32 or float64 NumPy array, reading them in if they are only referred to."""
        values, dtype, host = self._values, working_dtype(self._values.dtype), resolve_backend("numpy", None)
        if self.held and values.dtype == dtype:
            return values
        what = f"Saving or pickling the model's {self.n_rows:,} training rows"
        advice = "Keep the rows where they are, and fit again when the model is needed."
        require_memory(host, 2 * self.n_rows * values.shape[1] * dtype.itemsize, what, advice)
        if self.held:
            return host.host_copy(values, dtype)
        with values.backend.active():
            return to_host(source_of(Block(values.backend, values, self._magnitude)).whole().values)

    def _keep(self, metric: Metric, rows: Matrix, algorithm: str, streamed: bool) -> None:
        self._metric, self._values, self._magnitude, self._streamed = metric, rows.values, rows.magnitude, streamed
        self._indexed: tuple[Block, float, float] | None = None
        self.algorithm, self.n_rows = algorithm, rows.values.shape[0]

    def _index(self, backend: Backend, magnitude: float) -> tuple[Block, float, float]:
        """Return the block that carries the index, its scale, and the largest magnitude of query that it suits."""
        indexed = self._indexed
        if indexed is None or indexed[0].backend != backend or not indexed[2] / _HEADROOM**2 <= magnitude <= indexed[2]:
            reach = min(magnitude * _HEADROOM, sys.float_info.max)
            block, scale = for_metric(backend, self._metric, self._rows_on(backend), reach, "X")
            indexed = self._indexed = block, scale, reach
        return indexed

    def _rows_on(self, backend: Backend) -> Array:
        if not self.held:
            return self._values.on(backend)
        return SlicedStore(self._values, backend) if self._streamed else backend.asarray(self._values)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index, and take in any rows that are only referred to, so that a pickle stands alone."""
        return vars(self) | {"_indexed": None, "_values": self._values if self.held else self.host_rows()}
