"""This module reads the input of a metric. There is one reader for each kind of input that metrics take."""

import math
from typing import Any, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.capabilities import check_holdable, refuse_sparse
from gpuclust._base.categories import Categories, Levels
from gpuclust._base.distance_matrices import check_dissimilarities, warn_if_distances, without_negative_rounding
from gpuclust._base.fields import Field, Flag, Floats, ListOf, Number, Text, require
from gpuclust._base.gower_columns import GowerColumn
from gpuclust._base.table_columns import TableColumn, table_columns
from gpuclust._base.validation import Matrix, as_matrix, as_rows, as_stored_rows, as_weights
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.metrics import SPARSE_METRICS, Metric, metric_named

READER_FIELDS: dict[str, Field] = {
    "metric": Text(),
    "p": Number(infinite=True),
    "categories": ListOf(Levels(nullable=True), "n_features", optional=True),
    "ordered": ListOf(Flag(), "n_features", optional=True),
    "column_lows": Floats(("n_features",), optional=True),
    "column_half_ranges": Floats(("n_features",), least=0, optional=True),
}
"""A model that keeps its reader saves these fields."""


class MetricInput:
    """A reader checks and converts the rows to be compared. ``MetricInput(metric)`` makes the metric's own subclass."""

    def __new__(cls, metric: Metric | None = None, streams: bool = False) -> Self:
        kind: Any = cls if metric is None else _READERS[metric.input]
        reader: Self = super().__new__(kind)
        return reader

    def __init__(self, metric: Metric, streams: bool = False) -> None:
        """Make a reader. With `streams`, it streams coordinates that are too large to hold in memory."""
        self.metric, self._streams = metric, streams

    def first(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        """Read the training rows, and learn from them how to read later rows."""
        return self.later(X, backend, name)

    def to_keep(self, X: Any, backend: Backend) -> Matrix:
        """Do as `first` does for a model that only stores the rows, and converts them when it needs them."""
        return self.first(X, backend)

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        """Read rows that will be compared with the training rows."""
        raise NotImplementedError

    def both(self, X: Any, Y: Any, backend: Backend) -> tuple[Matrix, Matrix]:
        """Read two tables that will be compared with each other, neither of which is training data."""
        return self.first(X, backend), self.later(Y, backend, "Y")

    def against(self, backend: Backend, matrix: Matrix, rows: Array) -> Matrix:
        """Narrow a matrix to what is needed to compare it with only these training rows."""
        return matrix

    def check_for_clustering(self, backend: Backend, matrix: Matrix) -> None:
        """Make the checks that apply when the training rows are compared with each other."""

    def distance_dtype(self, xp: Any, *sides: Array) -> Any:
        """Choose the dtype in which distances between these converted rows are returned."""
        return xp.float64

    def to_fields(self) -> dict[str, Any]:
        """Describe the reader by its `READER_FIELDS`."""
        return {"metric": self.metric.name, "p": self.metric.p}

    @staticmethod
    def from_fields(fields: dict[str, Any], rows: Array) -> "MetricInput":
        """Rebuild a reader, and check that the saved `rows` are ones that it could have made."""
        reader = MetricInput(metric_named(fields["metric"], fields["p"]), streams=True)
        reader._restore(fields, rows)
        return reader

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        require(rows.shape[1] == fields["n_features_in_"], "the rows must have n_features_in_ columns")
        require(self.metric.takes_sparse or not isinstance(rows, SparseRows), "the metric does not take sparse rows")

    def check_sparse(self, X: Any) -> None:
        """Refuse a sparse matrix, unless the metric takes one."""
        if not self.metric.takes_sparse:
            refuse_sparse(X, f'metric="{self.metric.name}"', 'Use "euclidean", "cosine" or "manhattan"')

    def _check_holdable(self, X: Any, backend: Backend) -> None:
        self.check_sparse(X)
        check_holdable(X, backend, f'metric="{self.metric.name}"')


class CoordinateInput(MetricInput):
    """This reader takes finite numbers."""

    def to_keep(self, X: Any, backend: Backend) -> Matrix:
        self.check_sparse(X)
        return as_stored_rows(X, backend, self.metric.on_directions) if self._streams else self.first(X, backend)

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        if self._streams:
            self.check_sparse(X)
            return as_rows(X, backend, name, find_zero_rows=self.metric.on_directions)
        self._check_holdable(X, backend)
        return as_matrix(X, backend, name)

    def check_for_clustering(self, backend: Backend, matrix: Matrix) -> None:
        warn_if_distances(backend, matrix)

    def distance_dtype(self, xp: Any, *sides: Array) -> Any:
        return xp.result_type(*(side.dtype for side in sides))

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        super()._restore(fields, rows)
        require(isinstance(rows, SparseRows) or not np.isnan(rows.min()), "the rows must not hold NaN")


class LocationInput(MetricInput):
    """This reader takes a latitude and a longitude in radians."""

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        self._check_holdable(X, backend)
        matrix = as_matrix(X, backend, name)
        _check_locations(backend.xp, matrix.values, name)
        return matrix

    def distance_dtype(self, xp: Any, *sides: Array) -> Any:
        return xp.result_type(*sides)

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        super()._restore(fields, rows)
        _check_locations(np, rows, "the rows")


def _check_locations(xp: Any, values: Array, name: str) -> None:
    if values.shape[1] != 2:
        raise ValueError(
            f'metric="haversine" takes two columns, latitude and longitude, but {name} has {values.shape[1]}.'
        )
    for column, (what, most, shown) in enumerate([("latitude", math.pi / 2, "pi/2"), ("longitude", math.tau, "2 pi")]):
        outside = ~(xp.abs(values[:, column]) <= most * (1 + 2.0**-20))
        if xp.any(outside):
            row = int(xp.nonzero(outside)[0][0])
            raise ValueError(
                f'metric="haversine" takes radians, but row {row} of {name} has the {what} '
                f"{float(values[row, column]):g}, which is beyond ±{shown}. Convert degrees with np.radians, and put "
                "latitude before longitude."
            )


class DistanceInput(MetricInput):
    """This reader takes precomputed distances, with a column for each training row."""

    def first(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        matrix = self.later(X, backend, name)
        if matrix.values.shape[0] != matrix.values.shape[1]:
            raise ValueError(f'With metric="precomputed", {name} must be square, got shape {matrix.values.shape}.')
        return matrix

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        self._check_holdable(X, backend)
        return without_negative_rounding(backend, as_matrix(X, backend, name), name)

    def against(self, backend: Backend, matrix: Matrix, rows: Array) -> Matrix:
        return matrix._replace(values=backend.xp.take(matrix.values, backend.asarray(rows), axis=1))

    def check_for_clustering(self, backend: Backend, matrix: Matrix) -> None:
        check_dissimilarities(backend, matrix)

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        require(rows.shape[0] == rows.shape[1] and rows.min() >= 0, "the distances must be square and non-negative")


class CategoryInput(MetricInput):
    """This reader takes values of any type as categories. A value that no training row had matches nothing."""

    _columns: list[Categories]

    def first(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        self._check_holdable(X, backend)
        columns, self._columns = table_columns(X, name), []
        out = self._empty(columns, len(columns[0].cells))
        for at, column in enumerate(columns):
            categories, out[:, at] = Categories.learn(column.cells, f"Column {at} of {name}")
            self._columns.append(categories)
        return Matrix(backend.asarray(out), float(len(out)))

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        self._check_holdable(X, backend)
        columns, n_codes = table_columns(X, name), max(len(own.levels) for own in self._columns)
        out = self._empty(columns, n_codes)
        # A wrong number of columns is for the caller to report.
        for at, (column, categories) in enumerate(zip(columns, self._columns, strict=False)):
            out[:, at] = categories.encode(column.cells, f"Column {at} of {name}")
        return Matrix(backend.asarray(out), float(n_codes))

    def both(self, X: Any, Y: Any, backend: Backend) -> tuple[Matrix, Matrix]:
        """Take two arrays of plain numbers as their own codes, since no later rows have to be coded alike."""
        if _are_codes(X) and _are_codes(Y):
            return as_matrix(X, backend), as_matrix(Y, backend, "Y")
        return super().both(X, Y, backend)

    def to_fields(self) -> dict[str, Any]:
        return super().to_fields() | {"categories": [own.levels for own in self._columns]}

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        super()._restore(fields, rows)
        self._columns = [Categories(levels) for levels in fields["categories"]]
        counts = [len(levels) for levels in fields["categories"]]
        require(((rows >= 0) & (rows < counts) & (rows == rows.round())).all(), "the rows must hold category codes")

    @staticmethod
    def _empty(columns: list[TableColumn], n_codes: int) -> Array:
        return np.full((len(columns[0].cells), len(columns)), -1, np.float32 if n_codes <= 2**24 else np.float64)


def _are_codes(X: Any) -> bool:
    """Say whether X is a NumPy array with no missing values, all of whose numbers float64 tells apart."""
    plain = type(X) is np.ndarray and X.size and X.dtype.kind in "biuf" and X.itemsize <= 8
    return bool(plain and -(2**53) < float(X.min()) <= float(X.max()) < 2**53)


class MixedInput(MetricInput):
    """This reader takes numbers, dates, categories and missing values for Gower's distance."""

    _columns: list[GowerColumn]

    def first(self, X: Any, backend: Backend, name: str = "X", sample_weight: Any = None) -> Matrix:
        """Read the training rows, and learn each column's range from those that have a positive weight."""
        self._check_holdable(X, backend)
        columns = table_columns(X, name)
        weights = as_weights(sample_weight, len(columns[0].cells), backend).values
        return self._learn({name: columns}, backend, None if weights is None else to_host(weights) > 0)[0]

    def both(self, X: Any, Y: Any, backend: Backend) -> tuple[Matrix, Matrix]:
        """Take each column's range over both tables."""
        tables = {"X": table_columns(X, "X"), "Y": table_columns(Y, "Y")}
        if len(tables["X"]) != len(tables["Y"]):
            raise ValueError(f"X has {len(tables['X'])} columns, but Y has {len(tables['Y'])}.")
        left, right = self._learn(tables, backend, None)
        return left, right

    def later(self, X: Any, backend: Backend, name: str = "X") -> Matrix:
        self._check_holdable(X, backend)
        columns = table_columns(X, name)
        out = np.zeros((len(columns[0].cells), len(columns)))
        # A wrong number of columns is for the caller to report.
        for at, (column, coding) in enumerate(zip(columns, self._columns, strict=False)):
            out[:, at] = coding.encode(column.cells, f"Column {at} of {name}")
        return self._matrix(out, backend, name)

    def to_fields(self) -> dict[str, Any]:
        return super().to_fields() | {
            "categories": [own.categories and own.categories.levels for own in self._columns],
            "ordered": [own.ordered for own in self._columns],
            "column_lows": [own.low for own in self._columns],
            "column_half_ranges": [own.half_range for own in self._columns],
        }

    def _restore(self, fields: dict[str, Any], rows: Array) -> None:
        super()._restore(fields, rows)
        require(not np.isnan(rows).all(axis=1).any(), "every row must have a value")
        categories = [None if levels is None else Categories(levels) for levels in fields["categories"]]
        lows, half_ranges = fields["column_lows"].tolist(), fields["column_half_ranges"].tolist()
        self._columns = list(map(GowerColumn, categories, fields["ordered"], lows, half_ranges))

    def _learn(self, tables: dict[str, list[TableColumn]], backend: Backend, counted: Array | None) -> list[Matrix]:
        outs, self._columns = [np.empty((len(own[0].cells), len(own))) for own in tables.values()], []
        for at in range(outs[0].shape[1]):
            parts = {f"Column {at} of {name}": columns[at] for name, columns in tables.items()}
            coding, coded = GowerColumn.learn(parts, counted)
            self._columns.append(coding)
            for out, values in zip(outs, coded, strict=True):
                out[:, at] = values
        return [self._matrix(out, backend, name) for out, name in zip(outs, tables, strict=True)]

    @staticmethod
    def _matrix(values: Array, backend: Backend, name: str) -> Matrix:
        if (empty := np.isnan(values).all(axis=1)).any():
            raise ValueError(f"Row {empty.argmax()} of {name} has no values, so it has no distance to anything.")
        return Matrix(backend.asarray(values), float(np.nanmax(np.abs(values))))


_READERS = {
    "coordinates": CoordinateInput,
    "locations": LocationInput,
    "distances": DistanceInput,
    "categories": CategoryInput,
    "mixed": MixedInput,
}


def with_input_tags(tags: Any, metric: str) -> Any:
    """Set scikit-learn's input tags for an estimator with this metric, whose name has not been checked yet."""
    tags.input_tags.pairwise = tags.input_tags.positive_only = metric == "precomputed"
    tags.input_tags.allow_nan = tags.input_tags.string = metric in ("hamming", "mismatch", "gower")
    tags.input_tags.sparse &= isinstance(metric, str) and metric in SPARSE_METRICS
    return tags
