"""Leaving a local optimum of k-means: merge two clusters where that costs least, and split one where it gains most.

This follows breathing k-means (Fritzke, 2020), but works out the gains and costs beforehand, so that few trials fail.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._kernels.fits import Blend
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._kmeans.bisect import Halves, bisect
from gpuclust.cluster._kmeans.lloyd import ROUNDING, Lloyd, Stopping, directions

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


class _Prospects(NamedTuple):
    """The rows of `Halves.figures` and of `merge_costs`, on the host, with an entry for each stacked cluster."""

    gains: list[float]
    squared_widths: list[float]
    costs: list[float]
    partners: list[float]
    weights: list[float]


def relocate(
    lloyd: Lloyd, stop: Stopping, n_rounds: int, n_trials: int, draws: Draws, least_gain: float = WORTHWHILE
) -> None:
    """In each fit, make all the moves that must lower the inertia; then try those that may, until `n_trials` fail.

    A round fails unless it lowers the inertia by the share `least_gain`.
    """
    layout, halves = lloyd.layout, None
    trials_left = {fit: n_trials for fit in layout.fits if layout.sizes[fit] >= 3}
    n_failed = dict.fromkeys(trials_left, 0)  # These count from the fit's last change, to skip the moves that failed.
    for _ in range(n_rounds):
        if not trials_left:
            break
        before = lloyd.state
        if halves is None:
            halves = bisect(lloyd, draws, list(trials_left))
            prospects = _prospects(lloyd, halves, list(trials_left))
            candidates = {fit: _candidate_moves(prospects, layout.spans[fit]) for fit in trials_left}
        sure, chosen = {}, {}
        for fit, may_try in list(trials_left.items()):
            margin, factor = ROUNDING * before.inertias[fit], _USUALLY_PAYS if n_rounds == 1 else 1
            sure[fit] = [move for move in candidates[fit] if move.cost < factor * move.gain - margin]
            if moves := sure[fit] or candidates[fit][n_failed[fit] :][: min(may_try, 1)]:
                chosen[fit] = moves
            else:
                del trials_left[fit]
        if not chosen:
            break
        every_move = [move for moves in chosen.values() for move in moves]
        lloyd.move_to(_moved(lloyd, halves, prospects.weights, every_move, before.means), list(chosen))
        gains = _gains(before.inertias, lloyd.run(stop, list(chosen)).state.inertias, chosen)
        lloyd.move_to(before.centers, [fit for fit in chosen if gains[fit] <= ROUNDING])
        for fit, gain in gains.items():
            halves, n_failed[fit] = (None, 0) if gain > ROUNDING else (halves, n_failed[fit] + 1)
            trials_left[fit] -= gain <= least_gain
            if gain <= least_gain and sure[fit]:
                del trials_left[fit]


def relocate_untried(lloyd: Lloyd, centers: Array, draws: Draws) -> Array:
    """Apply to the stacked `centers` the moves that usually pay for the clusters of `lloyd`, without trying them."""
    layout, halves = lloyd.layout, bisect(lloyd, draws, n_steps=2)
    fits = [fit for fit in layout.fits if layout.sizes[fit] >= 3]
    prospects = _prospects(lloyd, halves, fits)
    # Cutting one stray row off gains its squared distance in this sample, and nothing in the next.
    row_weight = sum(prospects.weights[layout.spans[0]]) / lloyd.data.n_rows
    splits = zip(prospects.gains, prospects.squared_widths, strict=True)
    prospects = prospects._replace(gains=[max(gain - row_weight * squared, 0.0) for gain, squared in splits])
    candidates = (move for fit in fits for move in _candidate_moves(prospects, layout.spans[fit]))
    moves = [move for move in candidates if move.cost < _USUALLY_PAYS * move.gain]
    return _moved(lloyd, halves, prospects.weights, moves, centers) if moves else centers


def _gains(before: list[float], after: list[float], fits: Iterable[int]) -> dict[int, float]:
    return {fit: 1 - after[fit] / before[fit] if before[fit] else 0.0 for fit in fits}


def with_more_centers(lloyd: Lloyd, halves: Halves, wanted: Sequence[tuple[int, int]]) -> list[Array]:
    """Make a start for each wanted pair of a fit and a k, by splitting the fit's clusters that gain most by it.

    No k may be more than twice its fit's.
    """
    layout, gains, rows = lloyd.layout, to_host(halves.figures)[0].tolist(), []
    ranked = [sorted(range(span.start, span.stop), key=lambda cluster: -gains[cluster]) for span in layout.spans]
    for fit, k in wanted:
        split = ranked[fit][: k - layout.sizes[fit]]
        rows += [*ranked[fit][len(split) :], *(len(gains) + 2 * own + side for own in split for side in range(2))]
    means = _recombined(lloyd.data, (lloyd.centers, halves.means, lloyd.centers), rows)
    if lloyd.spherical:
        wholes = [row if row < len(gains) else (row - len(gains)) // 2 for row in rows]
        means = directions(lloyd.data, means, _recombined(lloyd.data, (lloyd.centers,) * 3, wholes))
    return FitLayout(layout.backend, tuple(k for _, k in wanted)).unstack(means)


def with_one_fewer(data: Source, totals: ClusterTotals, layout: FitLayout) -> tuple[list[Array], list[float]]:
    """Merge each fit's two clusters that cost least to merge. Return the means, and what that adds to the inertia."""
    costs, partners, weights = to_host(merge_costs(data, totals, layout, layout.fits)).tolist()
    firsts = [min(range(span.start, span.stop), key=costs.__getitem__) for span in layout.spans]
    pairs = [(first, span.start + int(partners[first])) for first, span in zip(firsts, layout.spans, strict=True)]
    rows = []
    for fit, span in enumerate(layout.spans):
        rows += [*(own for own in range(span.start, span.stop) if own not in pairs[fit]), 2 * len(costs) + fit]
    means = _recombined(data, (totals.means,) * 3, rows, [_blend(pair, weights) for pair in pairs])
    fewer = FitLayout(data.backend, tuple(size - 1 for size in layout.sizes))
    return fewer.unstack(means), [costs[first] for first in firsts]


def merge_costs(data: Source, totals: ClusterTotals, layout: FitLayout, fits: Sequence[int]) -> Array:
    """Find each cluster's cheapest merge. The rows hold its cost, the other's number in the fit, and the weights."""
    means = data.block_of(totals.means, None)
    return steps_for(means, "merge_costs", k=max(layout.sizes)).merge_costs(means, layout, fits, totals.weights)


def _prospects(lloyd: Lloyd, halves: Halves, fits: Sequence[int]) -> _Prospects:
    merges = merge_costs(lloyd.data, lloyd.state.totals, lloyd.layout, fits)
    return _Prospects(*to_host(lloyd.data.backend.xp.concat([halves.figures, merges])).tolist())


def _candidate_moves(prospects: _Prospects, span: slice) -> list[_Move]:
    """Pair a fit's best splits with its cheapest merges, from the most promising pair down.

    No cluster changes twice. One that takes in a far lighter one hardly changes, so it may take in more, and be split.
    """
    gains, _, costs, partners, weights = (column[span] for column in prospects)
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
            kept, freed = sorted((merges[-1], int(partners[merges[-1]])))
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


def _moved(lloyd: Lloyd, halves: Halves, weights: list[float], moves: list[_Move], others: Array) -> Array:
    """Return the stacked centres after these moves. The clusters that no move changes get theirs from `others`."""
    k = len(weights)
    rows, blends = list(range(k)), [_blend((move.kept, move.freed), weights) for move in moves]
    for number, move in enumerate(moves):
        rows[move.kept] = 3 * k + number
    for move in moves:
        rows[move.split], rows[move.freed] = k + 2 * move.split, k + 2 * move.split + 1
    means = _recombined(lloyd.data, (others, halves.means, lloyd.state.totals.means), rows, blends)
    return directions(lloyd.data, means, lloyd.centers) if lloyd.spherical else means


def _blend(pair: tuple[int, int], weights: list[float]) -> Blend:
    """Describe the joint mean of two clusters. Stepping from the heavier keeps the other's size out of the rounding."""
    lighter, heavier = sorted(pair, key=weights.__getitem__)
    return Blend(heavier, lighter, weights[lighter] / (weights[lighter] + weights[heavier] or 1.0))


def _recombined(
    data: Source, sources: tuple[Array, Array, Array], rows: list[int], blends: Sequence[Blend] = ()
) -> Array:
    means = data.block_of(sources[2], None)
    return steps_for(means, "move_centers").recombine(means, *sources[:2], rows, blends)
