"""Leaving a local optimum of k-means: merge two clusters where that costs least, and split one where it gains most.

After breathing k-means (Fritzke, 2020), but with the gains and costs worked out beforehand, so that few trials fail.
"""

from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.merge_means import merge_means
from gpuclust._primitives.metrics import SQUARED
from gpuclust._primitives.neighbors import Search, nearest_rows
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._kmeans.bisect import Halves, halve_clusters
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, directions

_PARTNERS = 4  # a cheap merge is with a near centre, though not always the nearest
_HOPEFUL = 3.0  # Lloyd's iteration can make good a merge that costs up to about this many times the split's gain
_LIKELY = 1.3  # and usually does up to here, which is worth the risk where there is time for only one round
_ROUNDING, _WORTHWHILE = 1e-8, 1e-4  # shares of the inertia


@dataclass(frozen=True)
class _Move:
    cost: float
    gain: float
    kept: int
    freed: int
    halved: int


def best_halves(lloyd: Lloyd, draws: Draws) -> Halves:
    return halve_clusters(lloyd.data, lloyd.labels, lloyd.at.totals, float(draws.uniform(1)[0]))


def relocate(lloyd: Lloyd, stop: Stopping, n_rounds: int, n_gambles: int, draws: Draws) -> Halves | None:
    """Make all the moves that must lower the inertia; then try those that may, until `n_gambles` have failed.

    Returns the halves of the final clusters, if they were worked out on the way.
    """
    if lloyd.at.centers.shape[0] < 3:
        return None
    halves, moves = None, []
    for _ in range(n_rounds):
        before = lloyd.at
        if halves is None:
            halves = best_halves(lloyd, draws)
            moves = _moves(lloyd, halves)
        chosen = [
            move
            for move in moves
            if move.cost < (_LIKELY if n_rounds == 1 else 1) * move.gain - _ROUNDING * before.inertia
        ]
        if not chosen and not (n_gambles and moves):
            break
        lloyd.move_to(_moved(lloyd, halves, chosen or [moves.pop(0)]))
        if lloyd.run(stop).at.inertia < before.inertia * (1 - _WORTHWHILE):
            halves = None
            continue
        if lloyd.at.inertia > before.inertia:
            lloyd.move_to(before.centers)
        else:
            halves = None
        if chosen:
            break
        n_gambles -= 1
    return halves


def with_more_centers(lloyd: Lloyd, count: int, halves: Halves) -> Array:
    """The centres, with the `count` clusters that gain most by it split in two. The inertia can only fall."""
    xp = lloyd.data.backend.xp
    ranks = xp.argsort(xp.argsort(-halves.gains, stable=True), stable=True)
    kept = xp.where((ranks < count)[:, None], halves.first, lloyd.at.centers)
    added = xp.take(halves.second, xp.argsort(ranks)[:count], axis=0)
    return _as_centers(lloyd, xp.concat([kept, added]))


def with_one_fewer(data: Source, totals: ClusterTotals) -> tuple[Array, float]:
    """The means with the cheapest two clusters merged, and what that adds to the inertia."""
    xp, (costs, partners) = data.backend.xp, merge_costs(data, totals.weights, totals.means)
    first = xp.argmin(costs, keepdims=True)
    second, every = xp.take(partners, first), data.backend.arange(costs.shape[0])
    sides = [xp.take(array, one, axis=0) for one in (first, second) for array in (totals.weights, totals.means)]
    others = totals.means[(every != first) & (every != second)]
    return xp.concat([others, merge_means(xp, *sides)[0]]), float(xp.min(costs))


def merge_costs(data: Source, weights: Array, means: Array) -> tuple[Array, Array]:
    """For each cluster, the least rise in inertia from merging it with another (Ward, 1963), and that other."""
    xp, block = data.backend.xp, data.block_of(means, None)
    search = Search.plan(block, SQUARED, block.n_rows, "brute")
    near = nearest_rows(block, search, means, _PARTNERS + 1)
    theirs = xp.reshape(xp.take(weights, xp.reshape(near.rows, (-1,))), near.rows.shape)
    together = weights[:, None] + theirs
    costs = weights[:, None] * (theirs / xp.where(together > 0, together, 1.0)) * near.reduced
    costs = xp.where(near.rows == data.backend.arange(block.n_rows)[:, None], xp.inf, costs)
    return xp.min(costs, axis=1), xp.take_along_axis(near.rows, xp.argmin(costs, axis=1, keepdims=True), axis=1)[:, 0]


def _moves(lloyd: Lloyd, halves: Halves) -> list[_Move]:
    """The best splits paired with the cheapest merges, no cluster twice, from the most promising down."""
    found = *merge_costs(lloyd.data, lloyd.at.totals.weights, lloyd.at.totals.means), halves.gains
    costs, partners, gains = (to_host(array).tolist() for array in found)
    merges = sorted(range(len(costs)), key=lambda cluster: -costs[cluster])
    moves: list[_Move] = []
    used: set[int] = set()
    for halved in sorted(range(len(gains)), key=lambda cluster: -gains[cluster]):
        if halved in used:
            continue
        used.add(halved)
        while merges and (merges[-1] in used or partners[merges[-1]] in used):
            merges.pop()
        if not merges or costs[merges[-1]] >= _HOPEFUL * gains[halved]:
            break
        kept, freed = sorted((merges[-1], partners[merges[-1]]))
        moves.append(_Move(costs[merges[-1]], gains[halved], kept, freed, halved))
        used |= {kept, freed}
    return moves


def _moved(lloyd: Lloyd, halves: Halves, moves: list[_Move]) -> Array:
    backend, xp, totals = lloyd.data.backend, lloyd.data.backend.xp, lloyd.at.totals
    k = totals.weights.shape[0]
    kept, freed = (backend.indices([getattr(move, side) for move in moves]) for side in ("kept", "freed"))
    sides = [xp.take(array, clusters, axis=0) for clusters in (kept, freed) for array in (totals.weights, totals.means)]
    sources = list(range(k))
    for number, move in enumerate(moves):
        sources[move.halved], sources[move.freed], sources[move.kept] = (
            k + move.halved,
            2 * k + move.halved,
            3 * k + number,
        )
    choices = xp.concat([lloyd.at.means, halves.first, halves.second, merge_means(xp, *sides)[0]])
    return _as_centers(lloyd, xp.take(choices, backend.indices(sources), axis=0))


def _as_centers(lloyd: Lloyd, means: Array) -> Array:
    """Means that have no direction take the first centre's, and so are left empty for Lloyd's iteration to refill."""
    return directions(lloyd.data, means, lloyd.at.centers[:1, :]) if lloyd.spherical else means
