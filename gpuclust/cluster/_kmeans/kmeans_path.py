"""k-means for many k: each grown from the last on a sample, and then all advanced together over the whole data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import Several, Source
from gpuclust._primitives.totals import ClusterTotals, cluster_totals
from gpuclust.cluster._kmeans.bisect import Halves
from gpuclust.cluster._kmeans.kmeans_auto import CHEAP_PASS, STRETCH, products, with_restarts
from gpuclust.cluster._kmeans.lloyd import Descent, Stopping, directions
from gpuclust.cluster._kmeans.relocation import best_halves, relocate, with_more_centers, with_one_fewer

_COSTLY_PASS = 2**32  # products
_SETTLED = Stopping(300, 1e-4)
_LEAST_GAIN = 2e-3
_MERGE_KEPT = 0.9  # of a merge's cost: Lloyd's iteration seldom wins back more than the rest
_MAX_READS, _MAX_COSTLY_READS = 12, 3


@dataclass(frozen=True)
class Rung:
    """One k's fit to some data."""

    centers: Array
    inertia: float
    totals: ClusterTotals
    n_iter: int

    @classmethod
    def at(cls, descent: Descent) -> "Rung":
        return cls(descent.at.centers, descent.at.inertia, descent.at.totals, descent.n_iter)

    @property
    def k(self) -> int:
        return int(self.centers.shape[0])


def climb(data: Source, ks: Iterable[int], spherical: bool, draws: Draws, thorough: bool = True) -> Iterator[Rung]:
    """A fit for each of the ascending `ks`. Unless `thorough`, the centres are left near their means, not on them."""
    descent = Descent(data, data.take(data.backend.indices([0])), spherical).run(_SETTLED)
    halves: Halves | None = None
    for k in ks:
        while (reached := descent.at.centers.shape[0]) < k:
            centers = with_more_centers(
                descent, min(k - reached, (reached + 1) // 2), halves or best_halves(descent, draws)
            )
            descent = Descent(data, centers, spherical)
            costly, arrived = products(descent) > _COSTLY_PASS, centers.shape[0] == k
            stop = Stopping(3 if costly or not arrived else 20, 0.0, _LEAST_GAIN, STRETCH)
            n_gambles = int(thorough and products(descent) <= CHEAP_PASS)
            descent.run(stop)
            halves = relocate(descent, stop, 1 if costly or not thorough else 8, n_gambles, draws) if arrived else None
            if arrived and thorough:
                if (rival := with_restarts(descent, draws)) is not descent:
                    descent, halves = rival, None
                _settled(descent)
        yield Rung.at(descent)


def descended(data: Source, rungs: list[Rung], spherical: bool) -> list[Rung]:
    """`rungs`, with any replaced that does better as the one above it with two clusters merged."""
    mended = rungs[-1:]
    for rung in reversed(rungs[:-1]):
        above = mended[-1]
        if 1 < rung.k == above.k - 1:
            centers, cost = with_one_fewer(data, above.totals)
            if above.inertia + _MERGE_KEPT * cost < rung.inertia:
                centers = directions(data, centers, rung.centers) if spherical else centers
                rival = Rung.at(_settled(Descent(data, centers, spherical)))
                rung = rival if rival.inertia < rung.inertia * (1 - 1e-6) else rung
        mended.append(rung)
    return mended[::-1]


def _settled(descent: Descent) -> Descent:
    return descent.run(_SETTLED if descent.data.n_rows <= 4096 else Stopping(30, _SETTLED.tol, _LEAST_GAIN))


def advance_together(data: Source, rungs: list[Rung], spherical: bool, on_read: Callable[[], object]) -> list[Rung]:
    """Lloyd's iteration for every rung in each read of the data, keeping nothing for each row, until the gains fade."""
    xp, rungs, active = data.backend.xp, list(rungs), list(range(len(rungs)))
    following = [rung.centers for rung in rungs]
    costly = data.n_rows * data.n_features * rungs[-1].k > 16 * _COSTLY_PASS
    for n_reads in range(1, (_MAX_COSTLY_READS if costly else _MAX_READS) + 1):
        found = data.reduce(_totals_of_each, [following[index] for index in active])
        for index, totals in zip(list(active), found, strict=True):
            centers, before = following[index], rungs[index]
            inertia = float(totals.inertia_about(centers))
            rungs[index] = Rung(centers, inertia, totals, before.n_iter + 1)
            means = xp.where(totals.weights[:, None] > 0, totals.means, centers)
            following[index] = directions(data, means, centers) if spherical else means
            if n_reads > 1 and n_reads * (before.inertia - inertia) <= 2 * _LEAST_GAIN * inertia:
                active.remove(index)
        on_read()
        if not active:
            break
    return rungs


def _totals_of_each(block: Block, fits: list[Array]) -> Several:
    return Several(cluster_totals(block, centers, fresh=True) for centers in fits)


def never_rising(data: Source, rungs: list[Rung], spherical: bool, draws: Draws) -> list[Rung]:
    """`rungs`, with any that is worse than the one below grown afresh from it."""
    mended = rungs[:1]
    for rung in rungs[1:]:
        if rung.inertia > mended[-1].inertia:
            descent = Descent(data, mended[-1].centers, spherical)
            while (reached := descent.at.centers.shape[0]) < rung.k:
                centers = with_more_centers(descent, min(rung.k - reached, reached), best_halves(descent, draws))
                descent = Descent(data, centers, spherical).run(Stopping(3, _SETTLED.tol))
            rung = Rung.at(descent)
        mended.append(rung)
    return mended
