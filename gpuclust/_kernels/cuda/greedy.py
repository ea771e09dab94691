"""These kernels take a step of greedy k-means++: one chooses a trial and draws new ones, and one tries them."""

from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels import ticks
from gpuclust._kernels.cuda.centers import bits_of, from_bits
from gpuclust._kernels.cuda.exact import paired_squares
from gpuclust._kernels.cuda.launcher import Launcher, tiles_of
from gpuclust._kernels.cuda.rows import Multipliers, Rows, load_points, multiplier, own_span
from gpuclust._kernels.cuda.tiles import ALL_REGISTERS
from gpuclust._kernels.fits import Trials

_TICKS = tl.constexpr(ticks.TICKS)
_WINDOW, _ROWS = tl.constexpr(1024), tl.constexpr(64)
_MAX_TRIALS = tl.constexpr(32)  # There are 2 + log k of them.


class Pool(NamedTuple):
    """These are the rows to choose from. The resolution is given by its bits."""

    rows: Rows
    weights: Multipliers
    resolution: int


class Drawn(NamedTuple):
    """These are the new trials, and what `_draw` leaves for `_try`."""

    trials: Trials
    count: int
    points: Array
    gaps: Array
    ends: Array


@triton.jit
def _masses(pool: Pool, gaps: tl.tensor, row: tl.tensor, resolution: tl.tensor) -> tl.tensor:
    squared = tl.load(gaps + row, mask=row < pool.rows.n_rows, other=0.0)
    weights = multiplier(pool.weights, tl.minimum(row, pool.rows.n_rows - 1))
    return tl.where(squared > resolution, squared, 0.0) * weights


@triton.jit
def _potential(pool: Pool, gaps: tl.tensor, resolution: tl.tensor) -> tl.tensor:
    sums = tl.zeros((_WINDOW,), tl.float64)
    for first in range(0, pool.rows.n_rows, _WINDOW):
        sums += _masses(pool, gaps, first + tl.arange(0, _WINDOW), resolution)
    return tl.sum(sums)


@triton.jit
def _draw(
    pool: Pool,
    trials: Trials,
    n_trials: tl.tensor,
    chosen: tl.tensor,
    center: tl.tensor,
    uniforms: tl.tuple,
    new: Drawn,
) -> None:
    n_rows, trial, window = pool.rows.n_rows, tl.arange(0, _MAX_TRIALS), tl.arange(0, _WINDOW)
    potentials = tl.full((_MAX_TRIALS,), float("inf"), tl.float64)
    for tried in range(n_trials):
        potentials = tl.where(trial == tried, _potential(pool, trials.outcomes + tried * n_rows, 0.0), potentials)
    least = tl.min(potentials)
    best = tl.min(tl.where(potentials <= least + least * 1e-12, trial, _MAX_TRIALS))
    gaps, winner, resolution = trials.outcomes + best * n_rows, tl.load(trials.rows + best), from_bits(pool.resolution)
    tl.store(chosen + center, winner)
    potential, length = _potential(pool, gaps, resolution), tl.zeros((), tl.int64)
    for first in range(0, n_rows, _WINDOW):
        row = first + window
        shares = _masses(pool, gaps, row, resolution) / tl.where(potential > 0, potential, 1.0)
        own = (shares * _TICKS).to(tl.int64)
        tl.store(new.ends + row, length + tl.cumsum(own), mask=row < n_rows)
        tl.store(new.gaps + row, tl.load(gaps + row, mask=row < n_rows), mask=row < n_rows)
        length += tl.sum(own)
    tl.debug_barrier()
    table, width = uniforms
    draws = tl.load(table + center * width + trial, mask=trial < new.count, other=0.0)
    targets = tl.minimum((draws * length.to(tl.float64)).to(tl.int64), length - 1)
    # A binary search counts the rows that end at or before each target.
    passed, jump = tl.zeros((_MAX_TRIALS,), tl.int64), n_rows
    while jump > 1:
        passed = tl.where(tl.load(new.ends + passed + (jump // 2 - 1)) <= targets, passed + jump // 2, passed)
        jump -= jump // 2
    passed = tl.where(potential > 0, passed, winner)
    tl.store(new.trials.rows + trial, passed, mask=trial < new.count)
    for chunk in range(0, pool.rows.n_features, 32):
        features = chunk + tl.arange(0, 32)
        inside = (trial[:, None] < new.count) & (features[None, :] < pool.rows.n_features)
        at = new.points + trial[:, None] * pool.rows.n_features + features[None, :]
        tl.store(at, load_points(pool.rows, passed, features), mask=inside)


@triton.jit
def _try(rows: Rows, new: Drawn) -> None:
    row, trial = tl.minimum(own_span(0, _ROWS), rows.n_rows - 1), tl.program_id(1)
    squares = paired_squares(rows, row, new.points, trial + tl.zeros((_ROWS,), tl.int32))
    tl.store(new.trials.outcomes + trial * rows.n_rows + row, tl.minimum(squares, tl.load(new.gaps + row)))


def seed(
    gpu: Launcher,
    rows: Rows,
    weights: Multipliers,
    resolution: float,
    trials: Trials,
    chosen: Array,
    uniforms: Array,
    center: int,
) -> Trials:
    backend, xp, (n_centers, width) = gpu.backend, gpu.backend.xp, uniforms.shape
    count = 0 if center == n_centers else width if center else 1
    new = Trials(backend.empty(max(1, count), xp.int64), backend.empty((max(1, count), rows.n_rows)))
    scratch = backend.empty((width, rows.n_features)), backend.empty(rows.n_rows), backend.empty(rows.n_rows, xp.int64)
    pool, drawn = Pool(rows, weights, bits_of(resolution)), Drawn(new, count, *scratch)
    gpu(_draw, (1,), pool, trials, trials.rows.shape[0], chosen, center, (uniforms, width), drawn, warps=8, stages=1)
    if count:
        gpu(_try, (tiles_of(rows.n_rows, _ROWS.value), count), rows, drawn, warps=8, registers=ALL_REGISTERS)
    return new
