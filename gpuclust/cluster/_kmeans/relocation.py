"""Leaving a local optimum of k-means: merge two clusters where that costs least, and split one where it gains most.

This follows breathing k-means (Fritzke, 2020), but works out the gains and costs beforehand, so that few trials fail.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.source import Source
from gpuclust._primitives.merge_means import merge_means
from gpuclust._primitives.metrics import SQUARED
from gpuclust._primitives.neighbors import Search, nearest_rows
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._kmeans.bisect import Halves, bisect
from gpuclust.cluster._kmeans.lloyd import ROUNDING, Lloyd, Stopping, directions

_PARTNERS = 4  # A cheap merge is with a near centre, though not always with the nearest.
_MAY_PAY = 3.0  # Lloyd's iteration can make good a merge that costs up to about this many times the split's gain.
_USUALLY_PAYS = 1.3  # It usually does so up to here, which is worth the risk if there is time for only one round.
_HEAVIER = 4.1  # A cluster with this many times the weight of another hardly moves when it takes that one in.
WORTHWHILE = 1e-4
"""A change must lower the inertia by this share to count as progress."""


@dataclass(frozen=True)
class _Move:
    """Merge the cluster `freed` into `kept`, and use its centre to split the cluster `split`, by stacked numbers."""

    cost: float
    gain: float
    kept: int
    freed: int
    split: int


def relocate(lloyd: Lloyd, stop: Stopping, n_rounds: int, n_trials: int, draws: Draws) -> Halves | None:
    """In each fit, make all the moves that must lower the inertia; then try those that may, until `n_trials` fail.

    Return the splits of the final clusters if they were worked out on the way, and otherwise None.
    """
    layout, halves = lloyd.layout, None
    trials_left = {fit: n_trials for fit in layout.fits if layout.sizes[fit] >= 3}
    n_failed = dict.fromkeys(trials_left, 0)  # These count from the fit's last change, to skip the moves that failed.
    for _ in range(n_rounds):
        if not trials_left:
            break
        before, complete = lloyd.state, len(trials_left) == len(layout.sizes)
        if halves is None:
            halves = bisect(lloyd, draws, list(trials_left))
            candidates = {fit: _candidate_moves(lloyd, halves, fit) for fit in trials_left}
        sure, chosen = {}, {}
        for fit, may_try in list(trials_left.items()):
            margin, factor = ROUNDING * before.inertias[fit], _USUALLY_PAYS if n_rounds == 1 else 1
            sure[fit] = [move for move in candidates[fit] if move.cost < factor * move.gain - margin]
            if moves := sure[fit] or candidates[fit][n_failed[fit] :][: min(may_try, 1)]:
                chosen[fit] = moves
            else:
                del trials_left[fit]
        if not chosen:
            return halves if complete else None
        lloyd.move_to(
            _moved(lloyd, halves, [move for moves in chosen.values() for move in moves], lloyd.state.means),
            list(chosen),
        )
        gains = _gains(before.inertias, lloyd.run(stop, list(chosen)).state.inertias, chosen)
        lloyd.move_to(before.centers, [fit for fit in chosen if gains[fit] <= ROUNDING])
        for fit, gain in gains.items():
            halves, n_failed[fit] = (None, 0) if gain > ROUNDING else (halves, n_failed[fit] + 1)
            trials_left[fit] -= gain <= WORTHWHILE
            if gain <= WORTHWHILE and sure[fit]:
                del trials_left[fit]
    return halves if len(layout.sizes) == 1 else None


def relocate_untried(lloyd: Lloyd, centers: Array, draws: Draws) -> Array:
    """Apply to the stacked `centers` the moves that usually pay for the clusters of `lloyd`, without trying them."""
    xp, halves = lloyd.data.backend.xp, bisect(lloyd, draws, n_steps=2)
    # Cutting one stray row off gains its squared distance in this sample, and nothing in the next.
    row_weight = xp.sum(lloyd.state.totals.weights[lloyd.layout.spans[0]]) / lloyd.data.n_rows
    gaps = halves.first - halves.second
    halves = replace(halves, gains=xp.maximum(halves.gains - row_weight * row_dots(xp, gaps, gaps), 0.0))
    fits = (fit for fit in lloyd.layout.fits if lloyd.layout.sizes[fit] >= 3)
    moves = [
        move for fit in fits for move in _candidate_moves(lloyd, halves, fit) if move.cost < _USUALLY_PAYS * move.gain
    ]
    return _moved(lloyd, halves, moves, centers) if moves else centers


def _gains(before: list[float], after: list[float], fits: Iterable[int]) -> dict[int, float]:
    return {fit: 1 - after[fit] / before[fit] if before[fit] else 0.0 for fit in fits}


def with_more_centers(lloyd: Lloyd, count: int, halves: Halves) -> list[Array]:
    """Split the `count` clusters of each fit that gain most by it, and return the centres. The fits have one k."""
    xp, shape = lloyd.data.backend.xp, (len(lloyd.layout.sizes), -1, lloyd.data.n_features)
    order = xp.argsort(xp.reshape(-halves.gains, shape[:2]), axis=1, stable=True)
    ranks = xp.reshape(xp.argsort(order, axis=1), (-1, 1))
    kept = _as_centers(lloyd, xp.where(ranks < count, halves.first, lloyd.state.centers))
    offsets = lloyd.data.backend.arange(shape[0])[:, None] * order.shape[1]
    added = xp.take(_as_centers(lloyd, halves.second), xp.reshape(order[:, :count] + offsets, (-1,)), axis=0)
    grown = xp.concat([xp.reshape(kept, shape), xp.reshape(added, shape)], axis=1)
    return [grown[fit, ...] for fit in lloyd.layout.fits]


def with_one_fewer(data: Source, totals: ClusterTotals) -> tuple[Array, float]:
    """Merge the two clusters that cost least to merge. Return the means, and what the merge adds to the inertia."""
    xp, (costs, partners) = data.backend.xp, merge_costs(data, totals)
    first = xp.argmin(costs, keepdims=True)
    second, every = xp.take(partners, first), data.backend.arange(costs.shape[0])
    others = totals.means[(every != first) & (every != second)]
    return xp.concat([others, _merged_means(totals, first, second)]), float(xp.min(costs))


def merge_costs(data: Source, totals: ClusterTotals) -> tuple[Array, Array]:
    """Find, for each cluster, the least rise in inertia from merging it with another (Ward, 1963), and that other."""
    xp, block, weights = data.backend.xp, data.block_of(totals.means, None), totals.weights
    near = nearest_rows(block, Search.plan(block, SQUARED, block.n_rows, "brute"), totals.means, _PARTNERS + 1)
    theirs = xp.reshape(xp.take(weights, xp.reshape(near.rows, (-1,))), near.rows.shape)
    together = weights[:, None] + theirs
    costs = weights[:, None] * (theirs / xp.where(together > 0, together, 1.0)) * near.reduced
    costs = xp.where(near.rows == data.backend.arange(block.n_rows)[:, None], xp.inf, costs)
    return xp.min(costs, axis=1), xp.take_along_axis(near.rows, xp.argmin(costs, axis=1, keepdims=True), axis=1)[:, 0]


def _candidate_moves(lloyd: Lloyd, halves: Halves, fit: int) -> list[_Move]:
    """Pair a fit's best splits with its cheapest merges, from the most promising pair down.

    No cluster changes twice. One that takes in a far lighter one hardly changes, so it may take in more, and be split.
    """
    span = lloyd.layout.spans[fit]
    found = *merge_costs(lloyd.data, lloyd.state.totals[span]), halves.gains[span], lloyd.state.totals.weights[span]
    costs, partners, gains, weights = (to_host(array).tolist() for array in found)
    merges = sorted(range(len(costs)), key=lambda cluster: -costs[cluster])
    moves: list[_Move] = []
    changed: set[int] = set()
    staying: set[int] = set()
    gone: set[int] = set()
    for split in sorted(range(len(gains)), key=lambda cluster: -gains[cluster]):
        if split in changed:
            continue
        changed.add(split)
        while merges:
            # Only a wide margin in weight decides which centre is freed, so that rounding never does.
            kept, freed = sorted((merges[-1], partners[merges[-1]]))
            kept, freed = (freed, kept) if _HEAVIER * weights[kept] < weights[freed] else (kept, freed)
            light = _HEAVIER * weights[freed] < weights[kept]
            if not (freed in changed or freed in staying or kept in (gone if light else changed)):
                break
            merges.pop()
        if not merges or costs[merges[-1]] >= _MAY_PAY * gains[split]:
            break
        moves.append(_Move(costs[merges[-1]], gains[split], *(span.start + each for each in (kept, freed, split))))
        changed |= {freed} if light else {kept, freed}
        staying.add(kept)
        gone.add(freed)
    return moves


def _moved(lloyd: Lloyd, halves: Halves, moves: list[_Move], others: Array) -> Array:
    """Return the stacked centres after these moves. The clusters that no move changes get theirs from `others`."""
    backend, xp, totals = lloyd.data.backend, lloyd.data.backend.xp, lloyd.state.totals
    merged = _merged_means(
        totals, backend.indices(move.kept for move in moves), backend.indices(move.freed for move in moves)
    )
    k = totals.weights.shape[0]
    sources = list(range(k))
    for number, move in enumerate(moves):
        sources[move.kept] = 3 * k + number
    for move in moves:
        sources[move.split], sources[move.freed] = k + move.split, 2 * k + move.split
    choices = xp.concat([others, halves.first, halves.second, merged])
    return _as_centers(lloyd, xp.take(choices, backend.indices(sources), axis=0))


def _merged_means(totals: ClusterTotals, first: Array, second: Array) -> Array:
    xp = totals.xp
    sides = [
        xp.take(array, clusters, axis=0) for clusters in (first, second) for array in (totals.weights, totals.means)
    ]
    return merge_means(xp, *sides)[0]


def _as_centers(lloyd: Lloyd, means: Array) -> Array:
    """For spherical k-means, scale stacked means to unit length. One with no direction keeps the present centre."""
    return directions(lloyd.data, means, lloyd.state.centers) if lloyd.spherical else means
