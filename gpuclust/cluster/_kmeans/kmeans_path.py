"""k-means for many k: each fit is grown from the last on a sample, and then all advance together on the whole data."""

from collections.abc import Callable, Iterable, Iterator

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust.cluster._kmeans.annealing import ROWS_PER_CENTER
from gpuclust.cluster._kmeans.bisect import Halves, bisect
from gpuclust.cluster._kmeans.kmeans_auto import CHEAP_PASS, STRETCH, average_over_batches, pass_cost, restart
from gpuclust.cluster._kmeans.lloyd import KMeansFit, Lloyd, Stopping, directions
from gpuclust.cluster._kmeans.minibatch import RunningMeans
from gpuclust.cluster._kmeans.relocation import relocate, with_more_centers, with_one_fewer

# These budgets are from the "sweep" benchmarks.
_COSTLY_PASS = 2**32  # multiplications
_SETTLED = Stopping(300, 1e-4)
_LEAST_GAIN = 2e-3
_MERGE_COST_KEPT = 0.9  # Lloyd's iteration seldom wins back more than a tenth of a merge's cost.
_SMALL_GROUP = 1024.0  # A cluster keeps up to this much of its weight when mini-batches are averaged into it.
_MAX_READS, _MAX_COSTLY_READS = 12, 3


def grow(
    data: Source, ks: Iterable[int], spherical: bool, draws: Draws, thorough: bool = True, n_sets: int = 1
) -> Iterator[list[KMeansFit]]:
    """Yield fits for each of the ascending `ks`, each made by splitting clusters of the last and relocating.

    The data may be `n_sets` data sets of one size end to end, which advance together and get a fit each. Unless
    `thorough`, which takes one set, there is less relocation and the centres are left near their means, not on them.
    """
    rows_per_fit = data.n_rows // n_sets if n_sets > 1 else None
    firsts = data.take(data.backend.indices(range(0, data.n_rows, data.n_rows // n_sets)))
    lloyd = Lloyd(data, [firsts[at : at + 1, :] for at in range(n_sets)], spherical, rows_per_fit=rows_per_fit)
    lloyd.run(_SETTLED)
    halves: Halves | None = None
    for k in ks:
        while (reached := lloyd.layout.sizes[0]) < k:
            starts = with_more_centers(lloyd, min(k - reached, (reached + 1) // 2), halves or bisect(lloyd, draws))
            lloyd, halves = Lloyd(data, starts, spherical, rows_per_fit=rows_per_fit), None
            costly, arrived = pass_cost(lloyd) > _COSTLY_PASS, lloyd.layout.sizes[0] == k
            stop = Stopping(3 if costly or not arrived else 20, 0.0, _LEAST_GAIN, STRETCH)
            lloyd.run(stop)
            if arrived:
                n_trials = int(thorough and pass_cost(lloyd) <= CHEAP_PASS)
                halves = relocate(lloyd, stop, 1 if costly or not thorough else 8, n_trials, draws)
            if arrived and thorough:
                halves = None if restart(lloyd, draws) else halves
                _settle(lloyd)
        yield [lloyd.result(fit) for fit in lloyd.layout.fits]


def improve_by_merging(data: Source, path: list[KMeansFit], spherical: bool) -> list[KMeansFit]:
    """Improve each fit by merging two clusters of the fit for k + 1, where that lowers the inertia."""
    improved = path[-1:]
    for fit in reversed(path[:-1]):
        above = improved[-1]
        if 1 < fit.k == above.k - 1:
            centers, cost = with_one_fewer(data, above.totals)
            if above.inertia + _MERGE_COST_KEPT * cost < fit.inertia:
                centers = directions(data, centers, fit.centers) if spherical else centers
                rival = _settle(Lloyd(data, [centers], spherical)).result()
                fit = rival if rival.inertia < fit.inertia * (1 - 1e-6) else fit
        improved.append(fit)
    return improved[::-1]


def _settle(lloyd: Lloyd) -> Lloyd:
    return lloyd.run(_SETTLED if lloyd.data.n_rows <= 4096 else Stopping(30, _SETTLED.tol, _LEAST_GAIN))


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
    (about_means,) = lloyd.layout.fetch_sums(lloyd.state.totals.scatters)
    fits = [
        fit
        for fit, inertia in enumerate(lloyd.state.inertias)
        if about_means[fit] < (1 - _LEAST_GAIN / 2) * inertia or lloyd.state.n_empty[fit]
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
                starts = with_more_centers(lloyd, min(fit.k - reached, reached), bisect(lloyd, draws))
                lloyd = Lloyd(data, starts, spherical).run(Stopping(3, _SETTLED.tol))
            fit = lloyd.result()
        monotone.append(fit)
    return monotone
