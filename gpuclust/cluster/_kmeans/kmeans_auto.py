"""The default k-means: seed and relocate on samples, average over mini-batches, then finish on all the rows.

The sizes and budgets are from the "default" and "franti" benchmarks.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.sampling import even_sample
from gpuclust.cluster._kmeans.lloyd import Descent, Stopping
from gpuclust.cluster._kmeans.minibatch import RunningMeans, batches
from gpuclust.cluster._kmeans.relocation import merge_costs, relocate
from gpuclust.cluster._kmeans.seeding import spread_out

Seeding = Callable[[Source, int, Draws], Array]

_LEAST_SAMPLE = 2048
_ROWS_PER_CENTER = (16, 32, 48, 64)  # of the successive samples
_BATCH_ROWS_PER_CENTER = 2048  # of all the mini-batches together
_POOL_ELEMENTS = 2**24
_N_BATCHES, _MEMORY = 16, 0.5
STRETCH = 1.6
_STRETCH_FADES = 64  # columns, past which longer steps gain no more than the closing plain one costs
CHEAP_PASS = 2**26  # products
_MAX_ROUNDS = 32
_FEW_CENTERS, _RESTARTS = 4, 4
_SURPRISE = 1.5


def searched(
    data: Source,
    k: int,
    seeding: Seeding,
    stop: Stopping,
    spherical: bool,
    draws: Draws,
    on_iteration: Callable[[], object],
) -> Descent:
    """`stop.max_iter` bounds each descent."""

    def begin(rows: Source, start: Array | None) -> Descent:
        return Descent(rows, seeding(rows, k, draws) if start is None else start, spherical, on_iteration)

    # A sample can cost a read of the file or a round trip, so where memory allows, all are drawn from one.
    n_averaged = min(data.n_rows * 3 // 4, _BATCH_ROWS_PER_CENTER * k)
    pooled = 4 * n_averaged <= data.n_rows and n_averaged * data.n_features <= _POOL_ELEMENTS
    pool = even_sample(data, max(n_averaged, 16 * _LEAST_SAMPLE), draws) if pooled else data
    descent: Descent | None = None
    for stage, rows_per_center in enumerate(_ROWS_PER_CENTER, 1):
        size = rows_per_center * max(k, _LEAST_SAMPLE // _ROWS_PER_CENTER[0])
        if descent is None or 2 * size <= data.n_rows:
            start, descent = None if descent is None else descent.at.means, None  # frees the last sample
            descent = begin(data.held() if 2 * size > data.n_rows else even_sample(pool, size, draws), start)
        elif products(descent) <= CHEAP_PASS and stage < len(_ROWS_PER_CENTER):
            continue
        improve(descent, stop.max_iter, draws, thorough=stage == len(_ROWS_PER_CENTER))
    assert descent is not None
    descent = with_restarts(descent, draws)
    if descent.data is not data:
        pilot, descent = descent, Descent(data, _averaged(pool, n_averaged, descent, draws), spherical, on_iteration)
        if _surprised(pilot, descent):
            relocate(descent, quick(stop.max_iter, 3), _MAX_ROUNDS, 0, draws)
    return finish(descent, stop)


def quick(max_iter: int, n_iter: int) -> Stopping:
    """Enough of a descent to judge a move by."""
    return Stopping(min(max_iter, n_iter), 0.0, 2e-3, STRETCH)


def improve(descent: Descent, max_iter: int, draws: Draws, thorough: bool) -> None:
    """Descend and relocate, for longer where passes are cheap."""
    cheap = products(descent) <= CHEAP_PASS
    stop = quick(max_iter, (12 if thorough else 4) if cheap else 2)
    relocate(descent.run(stop), stop, _MAX_ROUNDS if cheap else 1, 2 if cheap and thorough else 0, draws)


def with_restarts(descent: Descent, draws: Draws) -> Descent:
    """With only a few centres, a better optimum is seldom one move away, and fresh starts are cheap."""
    k = descent.at.centers.shape[0]
    if 1 < k <= _FEW_CENTERS and products(descent) <= CHEAP_PASS:
        for _ in range(_RESTARTS):
            rival = Descent(descent.data, spread_out(descent.data, k, draws), descent.spherical)
            if rival.run(Stopping(20, 0.0, 1e-3, STRETCH)).at.inertia < descent.at.inertia * (1 - 1e-4):
                descent = rival
    return descent


def finish(descent: Descent, stop: Stopping) -> Descent:
    """Small data descends until `stop.tol` is met. Large data also stops once little more is to be gained."""
    descent.n_iter = 0
    if descent.data.n_rows > 2 * _LEAST_SAMPLE and stop.max_iter > 2:
        # In few dimensions the gains dwindle more slowly, and passes are cheaper.
        least_gain = stop.tol * min(20, 2.5 * math.sqrt(descent.data.n_features))
        costly, before = products(descent) > CHEAP_PASS and stop.tol > 0, descent.at.inertia
        descent.run(replace(stop, max_iter=1))
        if costly and not descent.at.n_empty and before - descent.at.inertia < least_gain * before:
            descent.converged = True
            return descent
        if costly and descent.data.n_features >= _STRETCH_FADES:
            return descent.run(replace(stop, max_iter=stop.max_iter - 1, least_gain=1.5 * least_gain))
        descent.run(replace(stop, max_iter=stop.max_iter - 2, least_gain=least_gain, stretch=STRETCH))
        stop = replace(stop, least_gain=1.0) if costly else stop
    return descent.run(replace(stop, max_iter=stop.max_iter - descent.n_iter))


def products(descent: Descent) -> int:
    """About what one pass costs."""
    return int(descent.data.n_rows * descent.data.n_features * (descent.at.centers.shape[0] + 32))


def _averaged(data: Source, n_rows: int, pilot: Descent, draws: Draws) -> Array:
    """The pilot's centres after mini-batches, which forget earlier ones as fast as they would become stale."""
    size = max(n_rows // _N_BATCHES, 2 * _LEAST_SAMPLE)
    means = RunningMeans(pilot.at.means, pilot.at.totals.weights)
    count, plentiful = n_rows // size, n_rows == _BATCH_ROWS_PER_CENTER * pilot.at.centers.shape[0]
    for turn, batch in enumerate(islice(batches(data, size, draws, count), count)):
        # With rows to spare the centres have stopped drifting by half way, and the rest averages out the noise.
        means, _ = means.after(batch, pilot.spherical, 1.0 if plentiful and 2 * turn > count else _MEMORY)
    return means.centers


def _surprised(pilot: Descent, descent: Descent) -> bool:
    """Whether some cluster holds far rows that the sample missed, and that are worth another cluster's centre."""
    xp, sampled, full = descent.data.backend.xp, pilot.at.totals, descent.at.totals
    if full.weights.shape[0] < 2:
        return False
    expected = full.weights * (sampled.scatters / xp.where(sampled.weights > 0, sampled.weights, 1.0))
    cheapest = xp.min(merge_costs(descent.data, full.weights, full.means)[0])
    return bool(xp.max(full.scatters - _SURPRISE * expected) > cheapest)
