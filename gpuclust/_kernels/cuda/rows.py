"""This module defines the form in which every GPU kernel reads the stored rows."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import pairwise_runs
from gpuclust._kernels.cuda.launcher import Launcher


class Multipliers(NamedTuple):
    """Each row has a multiplier. With a `step` of 0, a single 1 serves them all."""

    data: Array
    step: int


class Rows(NamedTuple):
    """The rows stand for the points `data[i] * factors[i]`. Triton reserves the name `values` in tuples."""

    data: Array
    factors: Multipliers
    n_rows: int
    n_features: int
    runs: Array
    """These are the `pairwise_runs` of the features."""
    n_runs: int


def multipliers(gpu: Launcher, per_row: Array | None) -> Multipliers:
    return Multipliers(gpu.backend.full(1, 1.0), 0) if per_row is None else Multipliers(gpu.laid_out(per_row), 1)


def rows_from(gpu: Launcher, values: Array, factors: Array | None) -> Rows:
    n_rows, n_features = values.shape
    runs = gpu.backend.asarray(np.array(pairwise_runs(n_features), np.int32))
    return Rows(gpu.laid_out(values), multipliers(gpu, factors), n_rows, n_features, runs, runs.shape[0])


@triton.jit
def multiplier(per_row: Multipliers, row: tl.tensor) -> tl.tensor:
    return tl.load(per_row.data + row * per_row.step)


@triton.jit
def load_points(rows: Rows, row: tl.tensor, features: tl.tensor) -> tl.tensor:
    """Load a float64 tile of points, with zeros past the last feature. Every row must exist."""
    at = rows.data + row[:, None] * rows.n_features + features[None, :]
    stored = tl.load(at, mask=features[None, :] < rows.n_features, other=0.0)
    return stored.to(tl.float64) * multiplier(rows.factors, row)[:, None]


@triton.jit
def load_padded(
    matrix: tl.tensor, n_rows: tl.tensor, n_columns: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    """Load a tile of a matrix, with zeros outside the matrix."""
    inside = (row[:, None] < n_rows) & (column[None, :] < n_columns)
    return tl.load(matrix + row[:, None] * n_columns + column[None, :], mask=inside, other=0.0)


@triton.jit
def own_span(axis: tl.constexpr, SIZE: tl.constexpr) -> tl.tensor:
    """Return the 64-bit indices that this program takes along an axis of the grid."""
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)
