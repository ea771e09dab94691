"""The default k-means: seed and relocate on samples, average over mini-batches, and finish on all the rows.

docs/architecture.md sets out the schedule. `python -m benchmarks.ablation` shows what each stage is worth, and the
sizes here come from it. Every size depends on the shape of the data alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.sampling import even_sample
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, first_lowest, no_progress
from gpuclust.cluster._kmeans.minibatch import RunningMeans, batches
from gpuclust.cluster._kmeans.relocation import WORTHWHILE, merge_costs, relocate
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
FEW_CENTERS, _RESTARTS = 4, 4
_SURPRISE = 1.5
_TRIALS = 2


def kmeans_auto(
    data: Source,
    k: int,
    n_fits: int,
    seeding: Seeding,
    stop: Stopping,
    spherical: bool,
    draws: Draws,
    on_iteration: Callable[[], object] = no_progress,
) -> Lloyd:
    """Search from `n_fits` starts together. `stop.max_iter` bounds each run of Lloyd's iteration."""
    # A sample can cost a read of the file or a round trip, so where memory allows, all are drawn from one.
    n_averaged = min(data.n_rows * 3 // 4, _BATCH_ROWS_PER_CENTER * k)
    pooled = 4 * n_averaged <= data.n_rows and n_averaged * data.n_features <= _POOL_ELEMENTS
    pool = even_sample(data, max(n_averaged, 16 * _LEAST_SAMPLE), draws) if pooled else data
    lloyd: Lloyd | None = None
    for stage, rows_per_center in enumerate(_ROWS_PER_CENTER, 1):
        size = rows_per_center * max(k, _LEAST_SAMPLE // 16)
        if lloyd is None or 2 * size <= data.n_rows:
            starts, lloyd = lloyd and lloyd.unstack(lloyd.state.means), None  # frees the last sample
            sample = data.in_memory() if 2 * size > data.n_rows else even_sample(pool, size, draws)
            lloyd = Lloyd(sample, starts or [seeding(sample, k, draws) for _ in range(n_fits)], spherical, on_iteration)
        elif pass_cost(lloyd) <= CHEAP_PASS and stage < len(_ROWS_PER_CENTER):
            continue
        improve(lloyd, stop.max_iter, draws, thorough=stage == len(_ROWS_PER_CENTER))
    assert lloyd is not None
    restart(lloyd, draws)
    if lloyd.data.n_rows < data.n_rows:
        pilot, lloyd = lloyd, Lloyd(data, _averaged(pool, n_averaged, lloyd, draws), spherical, on_iteration)
        if _missed_far_rows(pilot, lloyd):
            relocate(lloyd, quick(stop.max_iter, 3), _MAX_ROUNDS, 0, draws)
    elif lloyd.data is not data:
        lloyd = Lloyd(data, lloyd.unstack(lloyd.state.centers), spherical, on_iteration)
    return finish(lloyd, stop)


def quick(max_iter: int, n_iter: int) -> Stopping:
    """Enough of a descent to judge a move by."""
    return Stopping(min(max_iter, n_iter), 0.0, 2e-3, STRETCH)


def improve(lloyd: Lloyd, max_iter: int, draws: Draws, thorough: bool) -> None:
    """Descend and relocate, for longer where passes are cheap."""
    cheap = pass_cost(lloyd) <= CHEAP_PASS
    stop = quick(max_iter, (12 if thorough else 4) if cheap else 2)
    relocate(lloyd.run(stop), stop, _MAX_ROUNDS if cheap else 1, _TRIALS if cheap and thorough else 0, draws)


def restart(lloyd: Lloyd, draws: Draws) -> bool:
    """Replace each fit by the best of a few fresh starts, if that is better, and say whether any was.

    This is for very few centres, where a better optimum is seldom one move away and fresh starts are cheap.
    """
    data, k, fits = lloyd.data, lloyd.layout.sizes[0], lloyd.layout.fits
    if not (_RESTARTS and 1 < k <= FEW_CENTERS and pass_cost(lloyd) <= CHEAP_PASS):
        return False
    rivals = Lloyd(data, [spread_out(data, k, draws) for _ in range(_RESTARTS * len(fits))], lloyd.spherical)
    inertias = rivals.run(Stopping(20, 0.0, 1e-3, STRETCH)).state.inertias
    best = [rivals.result(fit + len(fits) * first_lowest(inertias[fit :: len(fits)])) for fit in fits]
    better = [fit for fit in fits if best[fit].inertia < lloyd.state.inertias[fit] * (1 - WORTHWHILE)]
    lloyd.move_to(lloyd.layout.stack([rival.centers for rival in best]), better)
    return bool(better)


def finish(lloyd: Lloyd, stop: Stopping) -> Lloyd:
    """Small data descends until `stop.tol` is met. Large data also stops once little more is to be gained."""
    if lloyd.data.n_rows <= 2 * _LEAST_SAMPLE or stop.max_iter <= 2:
        return lloyd.run(stop)
    # In few dimensions the gains dwindle more slowly, and passes are cheaper.
    least_gain = stop.tol * min(20, 2.5 * math.sqrt(lloyd.data.n_features))
    costly = pass_cost(lloyd) > CHEAP_PASS and stop.tol > 0
    lloyd.run(Stopping(1, 0.0, least_gain if costly else 0.0))
    fits = [fit for fit in lloyd.layout.fits if not lloyd.converged[fit]]
    if costly and lloyd.data.n_features >= _STRETCH_FADES:
        return lloyd.run(replace(stop, least_gain=1.5 * least_gain), fits, resume=True)
    lloyd.run(replace(stop, max_iter=stop.max_iter - 1, least_gain=least_gain, stretch=STRETCH), fits, resume=True)
    return lloyd.run(replace(stop, least_gain=1.0) if costly else stop, fits, resume=True)


def pass_cost(lloyd: Lloyd) -> int:
    """Estimate the cost of one fit's pass over its rows, in multiplications."""
    return (lloyd.layout.rows_per_fit or lloyd.data.n_rows) * lloyd.data.n_features * (max(lloyd.layout.sizes) + 32)


def _averaged(data: Source, n_rows: int, pilot: Lloyd, draws: Draws) -> list[Array]:
    """The pilot's centres after mini-batches, which forget earlier ones as fast as they would become stale."""
    size = max(n_rows // _N_BATCHES, 2 * _LEAST_SAMPLE)
    means = RunningMeans(pilot.state.means, pilot.state.totals.weights, pilot.layout)
    count, plentiful = n_rows // size, n_rows == _BATCH_ROWS_PER_CENTER * pilot.layout.sizes[0]
    for turn, batch in enumerate(islice(batches(data, size, draws, count), count)):
        # With rows to spare the centres have stopped drifting by half way, and the rest averages out the noise.
        means, _ = means.after(batch, pilot.spherical, 1.0 if plentiful and 2 * turn > count else _MEMORY)
    return pilot.unstack(means.centers)


def _missed_far_rows(pilot: Lloyd, lloyd: Lloyd) -> bool:
    """Say whether some cluster holds far rows that the sample missed, and that are worth another cluster's centre."""
    xp, sampled, full = lloyd.data.backend.xp, pilot.state.totals, lloyd.state.totals
    expected = full.weights * (sampled.scatters / xp.where(sampled.weights > 0, sampled.weights, 1.0))
    excess = full.scatters - _SURPRISE * expected
    return lloyd.layout.sizes[0] > 1 and any(
        xp.max(excess[span]) > xp.min(merge_costs(lloyd.data, full[span])[0]) for span in lloyd.layout.spans
    )
