"""DBSCAN and HDBSCAN share their handling of metrics, and keep some of their rows in order to label new ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.parameters import check_choice, check_number
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.estimator import Fields
from gpuclust._base.fields import Count, Indices, Sizes, require
from gpuclust._base.metric_input import READER_FIELDS, MetricInput
from gpuclust._base.ownership import may_share_memory, private_copy
from gpuclust._base.rows_field import Rows, restored_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.cluster._distance_base import DistanceClusterer, DistanceData
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.neighbors._queries import Query


@dataclass(frozen=True)
class LabelsWithNoise(Indices):
    """This field holds labels, among which -1 stands for noise."""

    def check(self, value: Any, sizes: Sizes) -> None:
        is_labels = isinstance(value, np.ndarray) and value.dtype == self.dtype
        super().check(np.where(value == -1, 0, value) if is_labels else value, sizes)


class KeptRows:
    """These are a model's own copies of some training rows. They are indexed when they are first searched."""

    def __init__(self, reader: MetricInput, values: Array) -> None:
        """Keep `values`. With precomputed distances they are one column of zeros, since a query brings its own."""
        self.reader, self.values = reader, values

    @classmethod
    def of(cls, reader: MetricInput, rows: DistanceData, X: Any, chosen: Array | None = None) -> "KeptRows":
        """Copy the `chosen` rows of the data that was read from X, or all of them."""
        backend, values = rows.pairs.block.backend, rows.matrix.values
        if reader.metric.precomputed:
            return cls(reader, np.zeros((rows.pairs.n_rows if chosen is None else len(chosen), 1)))
        host = resolve_backend("numpy", None)
        values = values if chosen is None else backend.take_rows(values, backend.asarray(chosen))
        values = values.on(host) if isinstance(values, SparseRows) else to_host(values)
        return cls(reader, private_copy(values, host) if chosen is None and may_share_memory(values, X) else values)

    @property
    def matrix(self) -> Any:
        """This is the same rows as a NumPy array, or as a SciPy CSR array if they are sparse."""
        return self.values.to_scipy() if isinstance(self.values, SparseRows) else self.values

    @cached_property
    def index(self) -> NeighborIndex:
        return NeighborIndex.restore(self.reader.metric, self.values, "auto")


class DensityClusterer(DistanceClusterer):
    """The base of the estimators that label some rows as noise."""

    algorithm: str
    metric_params: dict[str, Any] | None
    _kept: KeptRows
    _saved_fields: ClassVar[Fields] = {
        **DistanceClusterer._saved_fields,
        **READER_FIELDS,
        "n_samples": Count("n_samples"),
        "labels_": LabelsWithNoise(("n_samples",), below="n_samples"),
        "kept_rows": Rows(("n_kept", "n_columns"), single=True, missing=True),
    }

    def _metric(self, p: Any) -> Metric:
        """Check the parameters that say how to search, and return the metric that they name."""
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        params = {} if self.metric_params is None else self.metric_params
        if not isinstance(params, Mapping) or params.keys() - {"p"}:
            raise ValueError(f"metric_params may hold only 'p', got {params!r}.")
        return metric_named(self.metric, params.get("p", 2 if p is None else p))

    def _to_fields(self) -> dict[str, Any]:
        own = {"n_samples": len(self.labels_), "kept_rows": self._kept.values}
        return super()._to_fields() | self._kept.reader.to_fields() | own

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        rows = restored_rows(fields["kept_rows"])
        if precomputed := metric_named(fields["metric"], fields["p"]).precomputed:
            require(self.n_features_in_ == len(self.labels_), "the distances must be square")
            is_column = isinstance(rows, np.ndarray) and rows.shape[1] == 1
            require(is_column and not rows.any(), "kept_rows must be one column of zeros")
        self._kept = KeptRows(MetricInput.from_fields(fields, rows[:1] if precomputed else rows), rows)

    @contextmanager
    def _querying(self, X: Any, kept_rows: Array | None = None) -> Iterator[Query]:
        """Yield the search for the rows of X among the kept rows, which have these numbers or else are all the rows."""
        with self._applying(X, lambda rows, backend: self._kept.reader.later(rows, backend)) as (backend, matrix):
            matrix = matrix if kept_rows is None else self._kept.reader.against(backend, matrix, kept_rows)
            yield self._kept.index.query(backend, matrix)


def check_distance(name: str, value: Any, metric: Metric, may_be_zero: bool = False) -> float:
    """Check a parameter that is a distance in the metric."""
    distance = (check_number if may_be_zero else check_positive)(name, value)
    metric.check_radius(name, distance)
    return distance


def check_positive(name: str, value: Any) -> float:
    try:
        if check_number(name, value) > 0:
            return float(value)
    except ValueError:
        pass
    raise ValueError(f"{name} must be a finite number above 0, got {value!r}.")
