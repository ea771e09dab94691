"""CLARA (Kaufman and Rousseeuw, 1990) chooses medoids on samples, and judges them on all the rows.

A sample depends on the rows, their weights and the seed, and not on how the rows are divided into blocks.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._primitives.pairs import Pairs
from gpuclust._primitives.sampling import rows_by_chance
from gpuclust.cluster._medoids.nearest_medoid import Assignment, NearestMedoid
from gpuclust.cluster._medoids.pam import Medoids, build, faster_pam, swap_eagerly
from gpuclust.cluster._medoids.swaps import DistanceMatrix, check_sample_fits

_ROWS_PER_MEDOID, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 40, 3000, 16_384
_MAX_BUILT = 8  # For more new medoids than this, swaps mend random rows for less than BUILD would take.
_ROUNDING = 1e-12  # Costs this close may differ only by the order in which blocks were summed.


def sample_size_for(k: int) -> int:
    """Return the default number of rows in a sample for `k` medoids."""
    return max(_SMALLEST_SAMPLE, min(_ROWS_PER_MEDOID * k, _LARGEST_SAMPLE), 2 * k)


def clara(
    pairs: Pairs, k: int, start: list[int] | None, max_iter: int, draws: Draws, size: int, n_draws: int
) -> Medoids:
    """Run FasterPAM on samples that each hold the best medoids so far. The weights are those of the block."""
    check_sample_fits(pairs, size)
    best, best_cost = Medoids(start or [], 0), _cost(pairs, start) if start else math.inf
    for _ in range(n_draws):
        rows, weights = _sample(pairs, size, k, best.rows, best_cost, draws)
        places = [bisect_left(rows, medoid) for medoid in best.rows]
        in_sample = faster_pam(pairs.subset(rows), weights, k, places, max_iter, draws)
        found = Medoids(rows[in_sample.rows].tolist(), in_sample.n_iter)
        if (cost := _cost(pairs, found.rows)) < best_cost * (1 - _ROUNDING) or not best.rows:
            best, best_cost = found, cost
        if size >= pairs.n_rows and found.n_iter < max_iter:
            break  # Every sample holds all the rows, on which these swaps have converged.
    return best


def medoid_path(pairs: Pairs, ks: list[int], draws: Draws) -> Iterator[tuple[Medoids, Assignment]]:
    """Yield medoids for each of the ascending `ks`, with their assignment of the one sample that they all share.

    Each set of medoids starts from the one before it.
    """
    rough = draws.distinct_rows(pairs.n_rows, min(32, pairs.n_rows), None).tolist()
    rows, weights = _sample(pairs, sample_size_for(ks[-1]), ks[-1], rough, _cost(pairs, rough), draws)
    matrix, medoids = DistanceMatrix(pairs.subset(rows), weights, exact=False), list[int]()
    for k in ks:
        if k - len(medoids) > _MAX_BUILT:
            taken = set(medoids)
            spare = [row for row in draws.distinct_rows(len(rows), k, weights).tolist() if row not in taken]
            medoids = medoids + spare[: k - len(medoids)]
        found = swap_eagerly(matrix, build(matrix, medoids, k), 100)
        medoids = found.rows
        yield Medoids(rows[medoids].tolist(), found.n_iter), matrix.assignment(medoids)


def _cost(pairs: Pairs, medoids: list[int]) -> float:
    return pairs.source.reduce(NearestMedoid(pairs, medoids).assignment).cost


def _sample(pairs: Pairs, size: int, least: int, medoids: list[int], cost: float, draws: Draws) -> tuple[Array, Array]:
    """Draw about `size` rows, and at least `least`, that include the `medoids`. Return them in order, with weights.

    Half of each row's chance goes by its distance from the medoids, so that a small but distant group is not missed.
    """
    data, xp = pairs.source, pairs.block.backend.xp
    weight = data.reduce(lambda block: float(xp.sum(block.row_weights()))) if data.weighted else data.n_rows
    nearest = NearestMedoid(pairs, medoids) if medoids and cost else None

    def chances(size: float, block: Block) -> Array:
        shares = block.backend.full(block.n_rows, 1 / weight)
        if nearest:
            shares = (shares + nearest.labels_and_distances(block)[1] / cost) / 2
        found = xp.sign(block.row_weights()) if size >= data.n_rows else size * block.weigh(shares)
        for medoid in medoids:
            if 0 <= medoid - block.start < block.n_rows:
                found[medoid - block.start] = 1.0
        return found

    # A few rows may hold nearly all the weight, so that too few others are drawn.
    while (drawn := rows_by_chance(data, partial(chances, size), draws))[0].shape[0] < least:
        size *= 4
    return to_host(drawn[0]), to_host(drawn[1])
