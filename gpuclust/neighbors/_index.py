"""The rows that a neighbour search looks among, kept with whatever index has been built on them."""

import sys
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, library_of, to_host, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.convert import in_working_form, working_dtype
from gpuclust._backend.memory import require_memory
from gpuclust._backend.selection import host_backend, resolve_backend
from gpuclust._base.ownership import may_be_referred_to, may_share_memory, private_copy
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.validation import Matrix
from gpuclust._data.block import Block
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._data.stores import SlicedStore, Store
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.neighbors import Search
from gpuclust.neighbors._queries import Query

_HEADROOM = 2.0**10  # Queries up to this many times as large as the rows need no new index.
# For up to this many values of queries or of results, planning a search costs as much as running it.
_FEW_VALUES = 2**12


def _suits(reach: float, magnitude: float) -> bool:
    return reach / _HEADROOM**2 <= magnitude <= reach


def _are_integers(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind != "f"


class NeighborIndex:
    """Training rows, kept on the device that they were fitted on. The index is built where it is next used.

    Rows from a large file or a Dask array are only referred to. All others are the model's own. A pickle holds them on
    the host, so that it loads anywhere.
    """

    algorithm: str
    input_like: Any = None
    """This empty array has the type and device of a training input that was not on the host."""
    _on_device: Array | None = None
    """This empty array lies on the device that the rows were fitted on, unless that was the host."""
    _has_zero_rows = True
    """This is what the check of streamed rows found, if they have since been copied."""
    _planned: tuple[Block, Search, float, float] | None = None
    """This holds the last search's block, plan, scale and reach, if `nearest_to_few` may follow that plan."""

    def __init__(self, backend: Backend, metric: Metric, rows: Matrix, algorithm: str, shared_with: Any = None) -> None:
        """Keep `rows`, copying them if they could share memory with `shared_with`, the input that they came from."""
        values, streamed = rows.values, isinstance(rows.values, Store)
        if not streamed:
            if shared_with is not None and may_share_memory(values, shared_with):
                values = private_copy(values, backend)
        elif shared_with is not None and not may_be_referred_to(shared_with):
            values, self._has_zero_rows = private_copy(shared_with, backend), values.has_zero_rows
        self._keep(metric, Matrix(values, rows.magnitude), algorithm, streamed)
        if not backend.on_host:
            self._on_device = backend.empty(0)
        if library_of(shared_with) != "numpy":
            self.input_like = to_input_type(np.empty(0), shared_with)
        if streamed or not _are_integers(values) or metric.on_directions:
            self.query(backend, None)  # This checks the rows, and has the router record how they will be searched.
        else:  # Integers need no more checks, so their conversion waits for the first search.
            Search.plan(Block(backend, values, rows.magnitude), metric, self.n_rows, algorithm)

    @classmethod
    def restore(cls, metric: Metric, values: Array, algorithm: str) -> "NeighborIndex":
        """Rebuild an index from the result of `host_rows`, without loading any kernel."""
        stored = values.values if isinstance(values, SparseRows) else values
        magnitude = max(float(np.fmax.reduce(stored, None, initial=0)), -float(np.fmin.reduce(stored, None, initial=0)))
        index = object.__new__(cls)
        index._keep(metric, Matrix(values, magnitude), algorithm, streamed=False)
        index._index(resolve_backend("numpy", None), magnitude)  # This checks the rows.
        return index

    @property
    def held(self) -> bool:
        """Whether the rows are the model's own, and not only referred to."""
        return not isinstance(self._values, Store)

    @property
    def location(self) -> Any:
        """This stands for the rows in `resolve_backend`."""
        return self._values if self._on_device is None else self._on_device

    def query(self, backend: Backend, points: Matrix | None) -> Query:
        """Plan a search for `points`, or for each row among the others if that is None."""
        block, scale, reach = self._index(backend, max(self._magnitude, 0 if points is None else points.magnitude))
        queries = block if points is None else for_metric(backend, self._metric, points.values, reach)[0]
        search = Search.plan(block, self._metric, queries.n_rows, self.algorithm)
        plain = self._metric.input == "coordinates" and self._metric.reduced.rounds_alike and not self._streamed
        if plain and not block.is_sparse and search.body.FUSED and backend.on_host:
            self._planned = block, search, scale, reach
        return Query(source_of(block), queries, search.allowing_for(queries), scale, leave_self_out=points is None)

    def nearest_to_few(self, requested_backend: str | None, X: Any, k: Any) -> tuple[Array, Array] | None:
        """Find the distances and rows for a few plain queries by the last search's plan, which any body would equal.

        Return None for anything that `query` must check, convert or plan, so that every error comes from there.
        """
        if self._planned is None or type(X) is not np.ndarray or type(k) is not int or X.dtype.char not in "fd":
            return None
        (block, search, scale, reach), metric = self._planned, self._metric
        if X.shape[1:] != block.values.shape[1:] or not 0 < len(X) * max(k, X.shape[1]) <= _FEW_VALUES:
            return None
        suits = _suits(reach, max(float(np.maximum.reduce(np.abs(X), None)), self._magnitude))  # NaN does not.
        backend = resolve_backend(requested_backend, X, self.location)
        if not (0 < k <= self.n_rows and suits and backend == block.backend):
            return None
        if scale == 1 and not metric.on_directions:
            points = X.astype(np.float64, "C")
        else:
            queries = for_metric(block.backend, metric, in_working_form(X, block.backend), reach)[0]
            points, search = queries.points(), search.allowing_for(queries)
        reduced, rows = search.top_k_again()(block, metric.reduced, search.algorithm, points, k)
        return metric.from_reduced(np, reduced, scale, X.shape[1]), rows

    def host_rows(self) -> Array:
        """Return the rows in float32 or float64 on the host, reading them in if they are only referred to."""
        if isinstance(self._values, SparseRows):
            return self._values.on(resolve_backend("numpy", None))
        values, host = to_host(self._values) if self.held else self._values, resolve_backend("numpy", None)
        dtype = working_dtype(values.dtype)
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
        if isinstance(self._values, SparseRows):
            backend = for_sparse_rows(backend)
        if indexed is None or indexed[0].backend != backend or not _suits(indexed[2], magnitude):
            reach = min(magnitude * _HEADROOM, sys.float_info.max)
            block, scale = for_metric(backend, self._metric, self._rows_on(backend), reach)
            indexed = self._indexed = block, scale, reach
            self._planned = None
        return indexed

    def _rows_on(self, backend: Backend) -> Array:
        if isinstance(self._values, Store | SparseRows):
            return self._values.on(backend)
        if self._streamed:
            store = SlicedStore(self._values, backend)
            store.has_zero_rows = self._has_zero_rows
            return store
        if _are_integers(self._values):
            self._values = in_working_form(self._values, host_backend(backend))
        return backend.asarray(self._values)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index, and take in any rows that are only referred to, so that a pickle stands alone."""
        values = self.host_rows() if isinstance(self._values, Store | SparseRows) else to_host(self._values)
        return vars(self) | dict.fromkeys(["_indexed", "_planned", "_on_device", "input_like"]) | {"_values": values}
