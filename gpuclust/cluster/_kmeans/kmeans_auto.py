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
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping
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


def kmeans_auto(
    data: Source,
    k: int,
    seeding: Seeding,
    stop: Stopping,
    spherical: bool,
    draws: Draws,
    on_iteration: Callable[[], object],
) -> Lloyd:
    """`stop.max_iter` bounds each descent."""

    def begin(rows: Source, start: Array | None) -> Lloyd:
        return Lloyd(rows, seeding(rows, k, draws) if start is None else start, spherical, on_iteration)

    # A sample can cost a read of the file or a round trip, so where memory allows, all are drawn from one.
    n_averaged = min(data.n_rows * 3 // 4, _BATCH_ROWS_PER_CENTER * k)
    pooled = 4 * n_averaged <= data.n_rows and n_averaged * data.n_features <= _POOL_ELEMENTS
    pool = even_sample(data, max(n_averaged, 16 * _LEAST_SAMPLE), draws) if pooled else data
    lloyd: Lloyd | None = None
    for stage, rows_per_center in enumerate(_ROWS_PER_CENTER, 1):
        size = rows_per_center * max(k, _LEAST_SAMPLE // _ROWS_PER_CENTER[0])
        if lloyd is None or 2 * size <= data.n_rows:
            start, lloyd = None if lloyd is None else lloyd.at.means, None  # frees the last sample
            lloyd = begin(data.in_memory() if 2 * size > data.n_rows else even_sample(pool, size, draws), start)
        elif pass_cost(lloyd) <= CHEAP_PASS and stage < len(_ROWS_PER_CENTER):
            continue
        improve(lloyd, stop.max_iter, draws, thorough=stage == len(_ROWS_PER_CENTER))
    assert lloyd is not None
    lloyd = with_restarts(lloyd, draws)
    if lloyd.data is not data:
        pilot, lloyd = lloyd, Lloyd(data, _averaged(pool, n_averaged, lloyd, draws), spherical, on_iteration)
        if _surprised(pilot, lloyd):
            relocate(lloyd, quick(stop.max_iter, 3), _MAX_ROUNDS, 0, draws)
    return finish(lloyd, stop)


def quick(max_iter: int, n_iter: int) -> Stopping:
    """Enough of a descent to judge a move by."""
    return Stopping(min(max_iter, n_iter), 0.0, 2e-3, STRETCH)


def improve(lloyd: Lloyd, max_iter: int, draws: Draws, thorough: bool) -> None:
    """Descend and relocate, for longer where passes are cheap."""
    cheap = pass_cost(lloyd) <= CHEAP_PASS
    stop = quick(max_iter, (12 if thorough else 4) if cheap else 2)
    relocate(lloyd.run(stop), stop, _MAX_ROUNDS if cheap else 1, 2 if cheap and thorough else 0, draws)


def with_restarts(lloyd: Lloyd, draws: Draws) -> Lloyd:
    """With only a few centres, a better optimum is seldom one move away, and fresh starts are cheap."""
    k = lloyd.at.centers.shape[0]
    if 1 < k <= _FEW_CENTERS and pass_cost(lloyd) <= CHEAP_PASS:
        for _ in range(_RESTARTS):
            rival = Lloyd(lloyd.data, spread_out(lloyd.data, k, draws), lloyd.spherical)
            if rival.run(Stopping(20, 0.0, 1e-3, STRETCH)).at.inertia < lloyd.at.inertia * (1 - 1e-4):
                lloyd = rival
    return lloyd


def finish(lloyd: Lloyd, stop: Stopping) -> Lloyd:
    """Small data descends until `stop.tol` is met. Large data also stops once little more is to be gained."""
    lloyd.n_iter = 0
    if lloyd.data.n_rows > 2 * _LEAST_SAMPLE and stop.max_iter > 2:
        # In few dimensions the gains dwindle more slowly, and passes are cheaper.
        least_gain = stop.tol * min(20, 2.5 * math.sqrt(lloyd.data.n_features))
        costly, before = pass_cost(lloyd) > CHEAP_PASS and stop.tol > 0, lloyd.at.inertia
        lloyd.run(replace(stop, max_iter=1))
        if costly and not lloyd.at.n_empty and before - lloyd.at.inertia < least_gain * before:
            lloyd.converged = True
            return lloyd
        if costly and lloyd.data.n_features >= _STRETCH_FADES:
            return lloyd.run(replace(stop, max_iter=stop.max_iter - 1, least_gain=1.5 * least_gain))
        lloyd.run(replace(stop, max_iter=stop.max_iter - 2, least_gain=least_gain, stretch=STRETCH))
        stop = replace(stop, least_gain=1.0) if costly else stop
    return lloyd.run(replace(stop, max_iter=stop.max_iter - lloyd.n_iter))


def pass_cost(lloyd: Lloyd) -> int:
    """About what one pass costs."""
    return int(lloyd.data.n_rows * lloyd.data.n_features * (lloyd.at.centers.shape[0] + 32))


def _averaged(data: Source, n_rows: int, pilot: Lloyd, draws: Draws) -> Array:
    """The pilot's centres after mini-batches, which forget earlier ones as fast as they would become stale."""
    size = max(n_rows // _N_BATCHES, 2 * _LEAST_SAMPLE)
    means = RunningMeans(pilot.at.means, pilot.at.totals.weights)
    count, plentiful = n_rows // size, n_rows == _BATCH_ROWS_PER_CENTER * pilot.at.centers.shape[0]
    for turn, batch in enumerate(islice(batches(data, size, draws, count), count)):
        # With rows to spare the centres have stopped drifting by half way, and the rest averages out the noise.
        means, _ = means.after(batch, pilot.spherical, 1.0 if plentiful and 2 * turn > count else _MEMORY)
    return means.centers


def _surprised(pilot: Lloyd, lloyd: Lloyd) -> bool:
    """Whether some cluster holds far rows that the sample missed, and that are worth another cluster's centre."""
    xp, sampled, full = lloyd.data.backend.xp, pilot.at.totals, lloyd.at.totals
    if full.weights.shape[0] < 2:
        return False
    expected = full.weights * (sampled.scatters / xp.where(sampled.weights > 0, sampled.weights, 1.0))
    cheapest = xp.min(merge_costs(lloyd.data, full.weights, full.means)[0])
    return bool(xp.max(full.scatters - _SURPRISE * expected) > cheapest)
