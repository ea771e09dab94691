"""k-means for many k: each grown from the last on a sample, and then all advanced together over the whole data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import PerFit, Source
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust.cluster._kmeans.bisect import Halves
from gpuclust.cluster._kmeans.kmeans_auto import CHEAP_PASS, STRETCH, pass_cost, with_restarts
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, directions
from gpuclust.cluster._kmeans.relocation import best_halves, relocate, with_more_centers, with_one_fewer

_COSTLY_PASS = 2**32  # products
_SETTLED = Stopping(300, 1e-4)
_LEAST_GAIN = 2e-3
_MERGE_KEPT = 0.9  # of a merge's cost: Lloyd's iteration seldom wins back more than the rest
_MAX_READS, _MAX_COSTLY_READS = 12, 3


@dataclass(frozen=True)
class KMeansFit:
    """One k's fit to some data."""

    centers: Array
    inertia: float
    totals: ClusterTotals
    n_iter: int

    @classmethod
    def at(cls, lloyd: Lloyd) -> "KMeansFit":
        return cls(lloyd.at.centers, lloyd.at.inertia, lloyd.at.totals, lloyd.n_iter)

    @property
    def k(self) -> int:
        return int(self.centers.shape[0])


def grow(data: Source, ks: Iterable[int], spherical: bool, draws: Draws, thorough: bool = True) -> Iterator[KMeansFit]:
    """A fit for each of the ascending `ks`. Unless `thorough`, the centres are left near their means, not on them."""
    lloyd = Lloyd(data, data.take(data.backend.indices([0])), spherical).run(_SETTLED)
    halves: Halves | None = None
    for k in ks:
        while (reached := lloyd.at.centers.shape[0]) < k:
            centers = with_more_centers(
                lloyd, min(k - reached, (reached + 1) // 2), halves or best_halves(lloyd, draws)
            )
            lloyd = Lloyd(data, centers, spherical)
            costly, arrived = pass_cost(lloyd) > _COSTLY_PASS, centers.shape[0] == k
            stop = Stopping(3 if costly or not arrived else 20, 0.0, _LEAST_GAIN, STRETCH)
            n_gambles = int(thorough and pass_cost(lloyd) <= CHEAP_PASS)
            lloyd.run(stop)
            halves = relocate(lloyd, stop, 1 if costly or not thorough else 8, n_gambles, draws) if arrived else None
            if arrived and thorough:
                if (rival := with_restarts(lloyd, draws)) is not lloyd:
                    lloyd, halves = rival, None
                _settled(lloyd)
        yield KMeansFit.at(lloyd)


def descended(data: Source, path: list[KMeansFit], spherical: bool) -> list[KMeansFit]:
    """`path`, with any replaced that does better as the one above it with two clusters merged."""
    mended = path[-1:]
    for fit_ in reversed(path[:-1]):
        above = mended[-1]
        if 1 < fit_.k == above.k - 1:
            centers, cost = with_one_fewer(data, above.totals)
            if above.inertia + _MERGE_KEPT * cost < fit_.inertia:
                centers = directions(data, centers, fit_.centers) if spherical else centers
                rival = KMeansFit.at(_settled(Lloyd(data, centers, spherical)))
                fit_ = rival if rival.inertia < fit_.inertia * (1 - 1e-6) else fit_
        mended.append(fit_)
    return mended[::-1]


def _settled(lloyd: Lloyd) -> Lloyd:
    return lloyd.run(_SETTLED if lloyd.data.n_rows <= 4096 else Stopping(30, _SETTLED.tol, _LEAST_GAIN))


def advance_together(
    data: Source, path: list[KMeansFit], spherical: bool, on_read: Callable[[], object]
) -> list[KMeansFit]:
    """Lloyd's iteration for every rung in each read of the data, keeping nothing for each row, until the gains fade."""
    xp, path, active = data.backend.xp, list(path), list(range(len(path)))
    following = [fit_.centers for fit_ in path]
    costly = data.n_rows * data.n_features * path[-1].k > 16 * _COSTLY_PASS
    for n_reads in range(1, (_MAX_COSTLY_READS if costly else _MAX_READS) + 1):
        found = data.reduce(_totals_of_each, [following[index] for index in active])
        for index, totals in zip(list(active), found, strict=True):
            centers, before = following[index], path[index]
            inertia = float(totals.inertia_about(centers))
            path[index] = KMeansFit(centers, inertia, totals, before.n_iter + 1)
            means = xp.where(totals.weights[:, None] > 0, totals.means, centers)
            following[index] = directions(data, means, centers) if spherical else means
            if n_reads > 1 and n_reads * (before.inertia - inertia) <= 2 * _LEAST_GAIN * inertia:
                active.remove(index)
        on_read()
        if not active:
            break
    return path


def _totals_of_each(block: Block, fits: list[Array]) -> PerFit:
    return PerFit(cluster_totals(block, centers, fresh=True) for centers in fits)


def enforce_monotone(data: Source, path: list[KMeansFit], spherical: bool, draws: Draws) -> list[KMeansFit]:
    """`path`, with any that is worse than the one below grown afresh from it."""
    mended = path[:1]
    for fit_ in path[1:]:
        if fit_.inertia > mended[-1].inertia:
            lloyd = Lloyd(data, mended[-1].centers, spherical)
            while (reached := lloyd.at.centers.shape[0]) < fit_.k:
                centers = with_more_centers(lloyd, min(fit_.k - reached, reached), best_halves(lloyd, draws))
                lloyd = Lloyd(data, centers, spherical).run(Stopping(3, _SETTLED.tol))
            fit_ = KMeansFit.at(lloyd)
        mended.append(fit_)
    return mended
