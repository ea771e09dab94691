"""k-means for many k: the fits grow in a few stages on a sample, and then advance together on the whole data."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._kmeans.annealing import ROWS_PER_CENTER
from gpuclust.cluster._kmeans.assignment import fits_with_kept_labels
from gpuclust.cluster._kmeans.bisect import bisect
from gpuclust.cluster._kmeans.kmeans_auto import CHEAP_PASS, STRETCH, STRIDE, average_over_batches, pass_cost, restart
from gpuclust.cluster._kmeans.lloyd import KMeansFit, Lloyd, Stopping, directions
from gpuclust.cluster._kmeans.minibatch import RunningMeans
from gpuclust.cluster._kmeans.relocation import relocate, with_more_centers, with_one_fewer

# These budgets are from the "sweep" benchmarks.
_COSTLY_PASS = 2**32  # multiplications
_SETTLED = Stopping(300, 1e-4)
_LEAST_GAIN = 2e-3
_GROWTH, _LEAST_GROWTH = 0.4, 2  # A stage goes this share beyond the last one's k, and at least this many.
_STRIDE, _MAX_STRIDES, _ROUNDS = 3, 4, 3  # A stage takes up to this many strides, and then rounds of relocation.
_FEW_ROWS, _ROUNDS_ON_FEW_ROWS = 4096, 8  # With few rows, poor optima differ enough to pass for bends of the curve.
_MAX_BOUNDS = 2**28  # A fit may keep a byte for each pair of a row and a centre, and a stage no more than this.
_MERGE_COST_KEPT = 0.9  # Lloyd's iteration seldom wins back more than a tenth of a merge's cost.
_SMALL_GROUP = 1024.0  # A cluster keeps up to this much of its weight when mini-batches are averaged into it.
_MAX_READS, _MAX_COSTLY_READS = 12, 3


def grow(
    data: Source, ks: Iterable[int], spherical: bool, draws: Draws, thorough: bool = True, n_sets: int = 1
) -> Iterator[list[KMeansFit]]:
    """Yield fits for each of the ascending `ks`. They are made as they are asked for, a stage at a time.

    A stage splits clusters of the largest fit so far to start every k up to 1.4 times that one's. Those fits then
    iterate and relocate together, so the number of steps grows with the logarithm of k.

    The data may be `n_sets` data sets of one size end to end, which also advance together and get a fit each. Unless
    `thorough`, there is less relocation and the centres are left near their means, not on them.
    """
    n_rows, pending = data.n_rows // n_sets, list(ks)
    new_lloyd = partial(Lloyd, data, spherical=spherical, rows_per_fit=n_rows if n_sets > 1 else None)
    firsts = data.take(data.backend.indices(range(0, data.n_rows, n_rows)))
    lloyd = new_lloyd([firsts[at : at + 1, :] for at in range(n_sets)]).run(Stopping(2, 0.0))
    while pending:
        if pending[0] > (reached := lloyd.layout.sizes[-1]):
            reach = min(2 * reached, reached + max(_LEAST_GROWTH, math.ceil(_GROWTH * reached)))
            most = max(1, min(fits_with_kept_labels(data.n_rows), _MAX_BOUNDS // (reach * data.n_rows)))
            stage, largest = [k for k in pending[:most] if k <= reach], lloyd.layout.fits[-n_sets:]
            wanted = [(fit, k) for k in stage or [reach] for fit in largest]
            lloyd = new_lloyd(with_more_centers(lloyd, bisect(lloyd, draws, largest), wanted))
            _search(lloyd, draws, bool(stage), thorough)
        for fits in spans(len(lloyd.layout.sizes), n_sets):
            if lloyd.layout.sizes[fits.start] == pending[0]:
                del pending[0]
                yield [lloyd.result(fit) for fit in lloyd.layout.fits[fits]]


def _search(lloyd: Lloyd, draws: Draws, wanted: bool, thorough: bool) -> None:
    """Improve the fits of a stage. One that is not `wanted` for itself need only be good enough to split."""
    costly = pass_cost(lloyd) > _COSTLY_PASS
    stop = Stopping(_STRIDE if costly or not wanted else _MAX_STRIDES * _STRIDE, 0.0, _LEAST_GAIN, STRETCH, _STRIDE)
    lloyd.run(stop)
    most_rounds = _ROUNDS_ON_FEW_ROWS if lloyd.data.n_rows <= _FEW_ROWS else _ROUNDS
    n_rounds = most_rounds if wanted and thorough and not costly else 1
    n_trials = int(n_rounds > 1 and pass_cost(lloyd) <= CHEAP_PASS)
    relocate(lloyd, replace(stop, max_iter=_STRIDE), n_rounds, n_trials, draws)
    if wanted and thorough:
        restart(lloyd, draws)
        _settle(lloyd)


def improve_by_merging(data: Source, path: list[KMeansFit], spherical: bool) -> list[KMeansFit]:
    """Improve each fit by merging two clusters of the fit for k + 1, where that lowers the inertia.

    All the k are tried together, and then again those below a fit that has clearly improved.
    """
    path, changed = list(path), list(range(len(path)))
    while places := [at - 1 for at in changed if at and 1 < path[at - 1].k == path[at].k - 1]:
        above = [path[at + 1] for at in places]
        layout, arrays = FitLayout(data.backend, tuple(fit.k for fit in above)), [fit.totals.arrays for fit in above]
        totals = ClusterTotals(data.backend, *map(layout.stack, zip(*arrays, strict=True)))
        starts = {
            at: directions(data, means, path[at].centers) if spherical else means
            for at, means, cost in zip(places, *with_one_fewer(data, totals, layout), strict=True)
            if path[at + 1].inertia + _MERGE_COST_KEPT * cost < path[at].inertia
        }
        if not starts:
            break
        lloyd = _settle(Lloyd(data, list(starts.values()), spherical))
        changed = []
        for fit, at in enumerate(starts):
            before, rival = path[at].inertia, lloyd.result(fit)
            path[at] = rival if rival.inertia < before * (1 - 1e-6) else path[at]
            changed += [at] if rival.inertia < before * (1 - _LEAST_GAIN) else []
    return path


def _settle(lloyd: Lloyd) -> Lloyd:
    return lloyd.run(_SETTLED if lloyd.data.n_rows <= _FEW_ROWS else Stopping(32, 0.0, _LEAST_GAIN, stride=STRIDE))


def steadied(data: Source, path: list[KMeansFit], n_sampled: int, spherical: bool, draws: Draws) -> list[Array]:
    """Average the noise out of fits to a sample by mini-batches, if those cost little beside a read of the data."""
    layout, xp = FitLayout(data.backend, tuple(fit.k for fit in path)), data.backend.xp
    if 4 * ROWS_PER_CENTER * path[-1].k > data.n_rows:
        return [fit.centers for fit in path]
    # The sample's weights stand for all the rows. It holds small groups whole, and those must not be outweighed.
    weights = layout.stack([fit.totals.weights for fit in path])
    masses = xp.maximum(weights * (n_sampled / data.n_rows), xp.minimum(weights, _SMALL_GROUP))
    return average_over_batches(
        data, RunningMeans(layout.stack([fit.centers for fit in path]), masses, layout), spherical, draws
    )


def refine(data: Source, starts: list[Array], spherical: bool, on_read: Callable[[], object]) -> list[KMeansFit]:
    """Run Lloyd's iteration from all the starts in each read of the data, until the gains fade."""
    costly = data.n_rows * data.n_features * starts[-1].shape[0] > 16 * _COSTLY_PASS
    lloyd = Lloyd(data, starts, spherical, on_read)
    # A fit needs no second read if moving its centres to their means would hardly lower its inertia.
    fits = [
        fit
        for fit, inertia in enumerate(lloyd.state.inertias)
        if lloyd.state.scatters[fit] < (1 - _LEAST_GAIN / 2) * inertia or lloyd.state.n_empty[fit]
    ]
    lloyd.run(Stopping((_MAX_COSTLY_READS if costly else _MAX_READS) - 1, 0.0, _LEAST_GAIN), fits)
    return [lloyd.result(fit) for fit in lloyd.layout.fits]


def enforce_monotone(data: Source, path: list[KMeansFit], spherical: bool, draws: Draws) -> list[KMeansFit]:
    """Replace each fit that is worse than the one for the next smaller k with a fit grown afresh from that one."""
    monotone = path[:1]
    for fit in path[1:]:
        if fit.inertia > monotone[-1].inertia:
            lloyd = Lloyd(data, [monotone[-1].centers], spherical)
            while (reached := lloyd.layout.sizes[0]) < fit.k:
                starts = with_more_centers(lloyd, bisect(lloyd, draws), [(0, min(fit.k, 2 * reached))])
                lloyd = Lloyd(data, starts, spherical).run(Stopping(3, _SETTLED.tol))
            fit = lloyd.result()
        monotone.append(fit)
    return monotone
