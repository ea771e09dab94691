"""This module defines the form in which every GPU kernel reads the stored rows."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import pairwise_runs
from gpuclust._data.block import Block
from gpuclust._kernels.cuda.launcher import Launcher

_constants: dict[tuple[object, ...], Array] = {}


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
    return Multipliers(_constant(gpu, "f8", 1.0), 0) if per_row is None else Multipliers(gpu.laid_out(per_row), 1)


def rows_from(gpu: Launcher, values: Array, factors: Array | None) -> Rows:
    n_rows, n_features = values.shape
    runs = _constant(gpu, "i4", *pairwise_runs(n_features))
    return Rows(gpu.laid_out(values), multipliers(gpu, factors), n_rows, n_features, runs, runs.shape[0])


def rows_of(block: Block) -> Rows:
    return rows_from(Launcher(block.backend), block.values, block.factors)


def weights_of(block: Block) -> Multipliers:
    return multipliers(Launcher(block.backend), block.weights)


def _constant(gpu: Launcher, dtype: str, *values: object) -> Array:
    """Upload a small array once in a process, so that a new block costs no launches."""
    if (key := (gpu.backend.device.id, dtype, values)) not in _constants:
        array = gpu.backend.asarray(np.array(values, dtype))
        gpu.backend.wait()  # Other streams will read it too.
        _constants[key] = array
    return _constants[key]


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
def load_stored(rows: Rows, row: tl.tensor, features: tl.tensor) -> tl.tensor:
    """Load a tile of the stored values, with zeros past the last feature: 16 bytes at a time, if the width allows."""
    if rows.n_features % 4 == 0:
        width = rows.n_features // 4 * 4  # This tells the compiler that the rows are aligned.
        stored = tl.load(
            rows.data + row[:, None] * width + features[None, :], mask=features[None, :] < width, other=0.0
        )
    else:
        at = rows.data + row[:, None] * rows.n_features + features[None, :]
        stored = tl.load(at, mask=features[None, :] < rows.n_features, other=0.0)
    return stored


@triton.jit
def as_points(rows: Rows, row: tl.tensor, stored: tl.tensor) -> tl.tensor:
    """Turn a tile of stored values into float64 points."""
    points = stored.to(tl.float64)
    if rows.factors.step != 0:
        points *= multiplier(rows.factors, row)[:, None]
    return points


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
