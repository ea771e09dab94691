"""AdaBoost (Freund and Schapire, 1997) in its multi-class form, SAMME (Zhu, Zou, Rosset and Hastie, 2009)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust.ensemble._stumps import Stump, Stumps

_REDRAWS = 10
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Round:
    """One fitted stump, the weight of its vote, and its weighted error."""

    stump: Stump
    alpha: float
    error: float


def samme(
    block: Block, stumps: Stumps, classes: Array, n_classes: int, n_rounds: int, rate: float, draws: Draws | None
) -> list[Round]:
    """Fit up to `n_rounds` stumps. With `draws`, each is fitted to rows drawn by weight, and not to the weights."""
    backend, xp, chance = block.backend, block.backend.xp, 1 - 1 / n_classes
    weights, rounds = block.row_weights(), list[Round]()
    while len(rounds) < n_rounds:
        weights = weights / xp.sum(weights)
        for _ in range(_REDRAWS if draws else 1):
            fitted = backend.asarray(draws.counts(block.n_rows, to_host(weights)) / block.n_rows) if draws else weights
            stump, guesses = stumps.best(fitted)
            wrong = guesses != classes
            if (error := float(xp.sum(xp.where(wrong, weights, 0.0)))) < chance - _ROUNDING:
                break
        else:
            return rounds or [Round(stump, 1.0, error)]
        if not error:
            return [*rounds, Round(stump, 1.0 + sum(earlier.alpha for earlier in rounds), 0.0)]
        alpha = rate * (math.log1p(-error) - math.log(error) + math.log(n_classes - 1))
        rounds.append(Round(stump, alpha, error))
        weights = xp.where(wrong, weights, weights * math.exp(-alpha))
    return rounds


def staged_votes(block: Block, stumps: Sequence[Stump], alphas: Sequence[float], n_classes: int) -> Iterator[Array]:
    """Yield each class's total vote, of shape (n_classes, n_rows), after each stump. One array is updated in place."""
    xp, votes = block.backend.xp, block.backend.full((n_classes, block.n_rows), 0.0)
    for stump, alpha in zip(stumps, alphas, strict=True):
        above = xp.astype(xp.astype(block.values[:, stump.feature], xp.float64) > stump.threshold, xp.float64) * alpha
        votes[stump.above, :] += above
        votes[stump.below, :] += alpha - above
        yield votes
