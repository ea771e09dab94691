"""PAM (Kaufman and Rousseeuw, 1990) and FasterPAM (Schubert and Rousseeuw, 2021) swap medoids for better rows.

The cost of a set of medoids is the weighted sum of the distances from each row to the nearest of them.
"""

from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._medoids.swaps import DistanceMatrix


@dataclass(frozen=True)
class Medoids:
    """These are the rows that were chosen, and the number of iterations that it took."""

    rows: list[int]
    n_iter: int


def pam(pairs: Pairs, weights: Array, k: int, start: list[int] | None, max_iter: int) -> Medoids:
    """Run BUILD, unless a `start` is given, and then SWAP."""
    matrix = DistanceMatrix(pairs, weights, exact=True)
    return swap(matrix, start or build(matrix, [], k), max_iter)


def faster_pam(pairs: Pairs, weights: Array, k: int, start: list[int] | None, max_iter: int, draws: Draws) -> Medoids:
    """Swap eagerly, from random rows unless a `start` is given."""
    matrix = DistanceMatrix(pairs, weights, exact=False)
    return swap_eagerly(matrix, start or draws.distinct_rows(pairs.n_rows, k, weights).tolist(), max_iter)


def build(matrix: DistanceMatrix, medoids: list[int], k: int) -> list[int]:
    """Add the row that lowers the cost most, until there are `k` medoids. This is PAM's BUILD."""

    def add_best_rows(additions: host_routines.additions.Additions) -> list[int]:
        while len(additions.medoids) < k:
            additions.add(additions.best_row())
        return additions.medoids

    return matrix.run_additions(add_best_rows, medoids, k)


def swap(matrix: DistanceMatrix, medoids: list[int], max_swaps: int) -> Medoids:
    """Make the best of all the swaps, until none lowers the cost. This is PAM's SWAP."""
    if len(medoids) == 1:
        return _best_single_medoid(matrix, medoids, max_swaps)

    def make_best_swaps(swaps: host_routines.swaps.Swaps) -> Medoids:
        for n_iter in range(1, max_swaps + 1):
            best = swaps.best_swap()
            if best is None:
                return Medoids(swaps.medoids, n_iter)
            swaps.swap(*best)
        return Medoids(swaps.medoids, max_swaps)

    return matrix.run_swaps(make_best_swaps, medoids, eager=False)


def swap_eagerly(matrix: DistanceMatrix, medoids: list[int], max_passes: int) -> Medoids:
    """Try the rows in turn and make each swap that lowers the cost, until a whole pass makes none."""
    if len(medoids) == 1:
        return _best_single_medoid(matrix, medoids, max_passes)

    def make_first_swaps(swaps: host_routines.swaps.Swaps) -> Medoids:
        n_rows = matrix.n_rows
        next_turn, last_turn = 0, min(1, max_passes) * n_rows
        while (turn := swaps.swap_first_gain(next_turn, last_turn)) is not None:
            next_turn, last_turn = turn + 1, min(turn + n_rows, max_passes * n_rows)
        return Medoids(swaps.medoids, -(-last_turn // n_rows))

    return matrix.run_swaps(make_first_swaps, medoids, eager=True)


def _best_single_medoid(matrix: DistanceMatrix, medoids: list[int], max_iter: int) -> Medoids:
    """Swaps fall back on each row's second nearest medoid. With only one medoid, BUILD's choice is the optimum."""
    return Medoids(build(matrix, [], 1), 1) if max_iter else Medoids(medoids, 0)
