"""The default k-means: search on samples or anneal mini-batches, and then finish on all the rows.

docs/architecture.md sets out the schedule, and `python -m benchmarks.ablation` shows what each stage is worth. Every
size depends on the shape of the data alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.sampling import even_sample
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust.cluster._kmeans.annealing import LEAST_ROWS_PER_CENTER, ROWS_PER_CENTER, anneal
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, first_lowest, no_progress
from gpuclust.cluster._kmeans.minibatch import RunningMeans, batches
from gpuclust.cluster._kmeans.relocation import WORTHWHILE, merge_costs, relocate
from gpuclust.cluster._kmeans.seeding import spread_out

Seeding = Callable[[Source, int, Draws], Array]

_LEAST_SAMPLE = 2048
"""A smaller sample is hardly quicker, and data of up to twice this size is not sampled at all."""
_ROWS_PER_CENTER, _SAMPLE_SIZES = 16, (1, 2, 3, 4)
"""The first sample has this many rows for each centre, and the samples' sizes are these multiples of its size."""
_MANY = 32
"""Annealing needs at least this many centres, and as many columns."""
_N_BATCHES = 16
"""After the samples, this many mini-batches hold up to three quarters of the data between them."""
_MEMORY = 0.7
"""After each mini-batch, the rows before it keep this share of their weight."""
STRETCH = 1.6
"""Steps go this many times the way to the means, except for the last."""
STRIDE = 2
"""Where passes are cheap, a search judges its fits after this many steps."""
CHEAP_PASS = 2**26
"""A pass of up to this many multiplications costs little more than the Python round it, so it is made freely."""
_MAX_ROUNDS, _FAILED_TRIALS = 32, 2
"""Relocation goes on for at most this many rounds, or until this many doubtful moves have failed."""
_CLEAR_GAIN = 2e-3
"""Before the last sample, only a round that gains this share of the inertia earns another. The next sample gets one."""
FEW_CENTERS = 4
"""Up to this many centres get this many fresh starts."""
_EXCESS_SCATTER, _LEAST_EXCESS = 1.5, 1e-3
"""A cluster with this many times the scatter that the sample foretold holds far rows that the sample missed. They are
looked into if they make up this share of the inertia."""
_TINY_CLUSTERS, _FULL_ROUNDS = 0.04, 3
"""Batches with few rows for each centre leave some clusters tiny. For every 4% of the clusters that are tiny,
relocation gets one more round on all the rows, up to three."""
_FEW_ROWS_PER_CENTER = 24
"""With fewer rows for each centre, a batch is too small to judge moves by, so all the rows get every round."""
_NOISE_IN_FIRST_GAIN = 4
"""After annealing, the first step mostly removes the batches' noise, and gains this many times what the rest would."""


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
    if annealed := _suits_annealing(data, k):
        starts = [seeding(even_sample(data, _first_sample_size(k) // 2, draws), k, draws) for _ in range(n_fits)]
        starts, sampled = anneal(data, starts, spherical, draws)
    else:
        pilot = _search_samples(data, k, n_fits, seeding, stop, spherical, draws, on_iteration)
        if pilot.data is data:
            return finish(pilot, stop)
        if pilot.data.n_rows == data.n_rows:  # Streamed data was small enough to be read in whole.
            return finish(Lloyd(data, pilot.layout.unstack(pilot.state.centers), spherical, on_iteration), stop)
        sampled = pilot.state.totals
        starts = average_over_batches(
            data, RunningMeans(pilot.state.means, sampled.weights, pilot.layout), spherical, draws
        )
    lloyd = Lloyd(data, starts, spherical, on_iteration)
    if missed_far_rows(sampled, lloyd):
        relocate(lloyd, _briefly(stop.max_iter, 3), _MAX_ROUNDS, 0, draws)
    elif annealed and (n_rounds := _rounds_after_annealing(lloyd)):
        relocate(lloyd, _briefly(stop.max_iter, 1), n_rounds, 0, draws)
    return finish(lloyd, stop, _NOISE_IN_FIRST_GAIN if annealed else 1)


def _rounds_after_annealing(lloyd: Lloyd) -> int:
    if lloyd.data.n_rows < _FEW_ROWS_PER_CENTER * lloyd.layout.sizes[0]:
        return _FULL_ROUNDS
    return min(_FULL_ROUNDS, int(share_of_tiny_clusters(lloyd) / _TINY_CLUSTERS))


def _first_sample_size(k: int) -> int:
    return max(_LEAST_SAMPLE, _ROWS_PER_CENTER * k)


def _suits_annealing(data: Source, k: int) -> bool:
    """Say whether the data is large, with many centres in many dimensions. Elsewhere the samples find better optima."""
    return (
        min(k, data.n_features) >= _MANY
        and data.n_rows > 2 * max(_LEAST_SAMPLE, LEAST_ROWS_PER_CENTER * k)
        and _cost(_first_sample_size(k), data.n_features, k) > CHEAP_PASS
    )


def _search_samples(
    data: Source,
    k: int,
    n_fits: int,
    seeding: Seeding,
    stop: Stopping,
    spherical: bool,
    draws: Draws,
    on_iteration: Callable[[], object],
) -> Lloyd:
    """Seed on the first sample, and then iterate and relocate on each in turn."""
    pilot: Lloyd | None = None
    for number, sample in enumerate(_samples(data, k, draws), 1):
        if pilot is None or sample is not pilot.data:
            starts = (
                pilot.layout.unstack(pilot.state.means) if pilot else [seeding(sample, k, draws) for _ in range(n_fits)]
            )
            pilot = None  # This frees the last sample's bounds before the next are made.
            pilot = Lloyd(sample, starts, spherical, on_iteration)
        elif pass_cost(pilot) <= CHEAP_PASS and number < len(_SAMPLE_SIZES):
            continue
        improve(pilot, stop.max_iter, draws, thorough=number == len(_SAMPLE_SIZES))
    assert pilot is not None
    restart(pilot, draws)
    return pilot


def _samples(data: Source, k: int, draws: Draws) -> Iterator[Source]:
    """Yield growing samples. The last is repeated once the next would be over half of the data."""
    step = _first_sample_size(k)
    sizes = [step * multiple for multiple in _SAMPLE_SIZES if 2 * step * multiple <= data.n_rows]
    # A sample of streamed data costs a read of it, so where they are a small part of it, all are cut from one.
    pool = even_sample(data, 2 * sum(sizes), draws) if sizes and 8 * sum(sizes) <= data.n_rows else data
    sample = None if sizes else data.in_memory()
    for number in range(len(_SAMPLE_SIZES)):
        sample = even_sample(pool, sizes[number], draws) if number < len(sizes) else sample
        assert sample is not None
        yield sample


def improve(lloyd: Lloyd, max_iter: int, draws: Draws, thorough: bool) -> None:
    """Iterate and then relocate: briefly where passes are costly, and for longer where they are cheap."""
    if pass_cost(lloyd) > CHEAP_PASS:
        stop, n_rounds, n_trials = _briefly(max_iter, 2), 1, 0
    else:
        stop = _briefly(max_iter, 12 if thorough else 4, STRIDE)
        n_rounds, n_trials = _MAX_ROUNDS, _FAILED_TRIALS * thorough
    relocate(lloyd.run(stop), stop, n_rounds, n_trials, draws, WORTHWHILE if thorough else _CLEAR_GAIN)


def _briefly(max_iter: int, n_iter: int, stride: int = 1) -> Stopping:
    """Allow just enough iterations to judge a move by."""
    return Stopping(min(max_iter, n_iter), 0.0, 2e-3, STRETCH, stride)


def restart(lloyd: Lloyd, draws: Draws) -> bool:
    """Replace each fit by the best of a few fresh starts, if that is better, and say whether any was.

    This is for very few centres, where a better optimum is seldom one move away and fresh starts are cheap.
    """
    data, sizes = lloyd.data, lloyd.layout.sizes
    fits = [fit for fit, k in enumerate(sizes) if 1 < k <= FEW_CENTERS]
    if not fits or pass_cost(lloyd) > CHEAP_PASS or lloyd.layout.rows_per_fit:
        return False
    pool = even_sample(data, 2 * _LEAST_SAMPLE, draws)
    rivals = Lloyd(data, [spread_out(pool, sizes[fit], draws) for fit in fits * FEW_CENTERS], lloyd.spherical)
    inertias = rivals.run(_briefly(12, 12, STRIDE)).state.inertias
    centers, better = lloyd.layout.unstack(lloyd.centers), []
    for at, fit in enumerate(fits):
        best = rivals.result(at + len(fits) * first_lowest(inertias[at :: len(fits)]))
        if best.inertia < lloyd.state.inertias[fit] * (1 - WORTHWHILE):
            centers[fit] = best.centers
            better.append(fit)
    lloyd.move_to(lloyd.layout.stack(centers), better)
    return bool(better)


def average_over_batches(data: Source, means: RunningMeans, spherical: bool, draws: Draws) -> list[Array]:
    """Move a sample's means by mini-batches, which forget earlier ones about as fast as those become stale."""
    layout = means.layout
    assert layout is not None
    n_rows = min(data.n_rows * 3 // 4, ROWS_PER_CENTER * max(layout.sizes))
    size = max(n_rows // _N_BATCHES, 2 * _LEAST_SAMPLE)
    for batch in islice(batches(data, size, draws, n_rows // size), n_rows // size):
        means = means.merged(
            batch, batch.reduce(cluster_totals, means.centers, layout, layout.fits), spherical, _MEMORY
        )
    return layout.unstack(means.centers)


def missed_far_rows(sampled: ClusterTotals, lloyd: Lloyd) -> bool:
    """Say whether some cluster holds far rows that the sample missed, and that are worth another cluster's centre."""
    layout, full = lloyd.layout, lloyd.state.totals
    if layout.sizes[0] == 1:
        return False
    table = to_host(full.xp.stack([full.weights, full.scatters, sampled.weights, sampled.scatters]))
    suspects = {}
    for fit, span in enumerate(layout.spans):
        weights, scatters, sampled_weights, sampled_scatters = table[:, span]
        # A mean takes one row's worth of scatter out of a sample. Putting it back matters for clusters of a few rows.
        row_weight = weights.sum() / lloyd.data.n_rows
        one_row = row_weight * sampled_scatters.sum() / sampled_weights.sum()
        expected = weights * ((sampled_scatters + one_row) / sampled_weights.clip(row_weight))
        if (excess := (scatters - _EXCESS_SCATTER * expected).max()) > _LEAST_EXCESS * lloyd.state.inertias[fit]:
            suspects[fit] = excess
    if not suspects:
        return False
    costs = to_host(merge_costs(lloyd.data, full, layout, list(suspects)))[0]
    return any(excess > costs[layout.spans[fit]].min() for fit, excess in suspects.items())


def share_of_tiny_clusters(lloyd: Lloyd) -> float:
    """Measure what share of the clusters have under an eighth of the mean weight."""
    xp, weights = lloyd.data.backend.xp, lloyd.state.totals.weights
    return int(xp.count_nonzero(8 * weights < xp.mean(weights))) / int(weights.shape[0])


def finish(lloyd: Lloyd, stop: Stopping, first_allowance: float = 1) -> Lloyd:
    """Iterate on all the rows until `stop.tol` is met, or on large data, until little more is to be gained.

    The first step may gain `first_allowance` times as much as a later one, and still be the last.
    """
    if lloyd.data.n_rows <= 2 * _LEAST_SAMPLE or stop.max_iter <= 2:
        return lloyd.run(stop)
    # In few dimensions the gains dwindle more slowly, and passes are cheaper.
    least_gain = stop.tol * min(20, 2.5 * math.sqrt(lloyd.data.n_features))
    costly = pass_cost(lloyd) > CHEAP_PASS and stop.tol > 0
    lloyd.run(Stopping(1, 0.0, least_gain * costly * first_allowance))
    fits = [fit for fit in lloyd.layout.fits if not lloyd.converged[fit]]
    lloyd.run(replace(stop, max_iter=stop.max_iter - 1, least_gain=least_gain, stretch=STRETCH), fits, resume=True)
    # Stretched steps leave the centres beyond their means. On costly data, one plain step brings them back.
    return lloyd.run(replace(stop, least_gain=1.0) if costly else stop, fits, resume=True)


def pass_cost(lloyd: Lloyd) -> int:
    """Estimate the cost of one fit's pass over its rows, in multiplications. A row's upkeep counts as 32 centres."""
    return _cost(lloyd.layout.rows_per_fit or lloyd.data.n_rows, lloyd.data.n_features, max(lloyd.layout.sizes))


def _cost(n_rows: int, n_features: int, k: int) -> int:
    return n_rows * n_features * (k + 32)
