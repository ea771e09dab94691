"""k-medoids: PAM and CLARA (Kaufman and Rousseeuw, 1990), and FasterPAM (Schubert and Rousseeuw, 2021)."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._primitives.pairs import Pairs
from gpuclust._primitives.sampling import rows_by_chance
from gpuclust.cluster._medoids.swaps import Assignment, NearestMedoid, Swaps

_ROWS_PER_MEDOID, _LEAST_SAMPLE, _LARGEST_SAMPLE = 40, 3000, 16_384


@dataclass(frozen=True)
class Medoids:
    rows: list[int]
    n_iter: int


def pam(pairs: Pairs, weights: Array, k: int, start: list[int] | None, max_iter: int) -> Medoids:
    """BUILD adds the most useful row k times; SWAP then makes the best swap until none gains."""
    swaps = Swaps(pairs, weights, exact=True)
    return Medoids(*swaps.steepest(start or _build(swaps, [], k), max_iter))


def faster_pam(pairs: Pairs, weights: Array, k: int, start: list[int] | None, max_iter: int, draws: Draws) -> Medoids:
    """From random rows, make each swap that gains as soon as it is found."""
    swaps = Swaps(pairs, weights, exact=False)
    return Medoids(*swaps.eager(start or draws.distinct_rows(pairs.n_rows, k, weights).tolist(), max_iter))


def clara(
    pairs: Pairs, k: int, start: list[int] | None, max_iter: int, draws: Draws, size: int, n_samples: int
) -> Medoids:
    """FasterPAM on samples that each hold the best medoids so far, judged on all the rows by the block's weights."""
    best, cost = Medoids(start or [], 0), _cost(pairs, start) if start else math.inf
    for _ in range(n_samples):
        rows, weights = _sample(pairs, size, k, best.rows, cost, draws)
        places = [bisect_left(rows, medoid) for medoid in best.rows]
        found = faster_pam(pairs.subset(rows), weights, k, places, max_iter, draws)
        found = Medoids(rows[found.rows].tolist(), found.n_iter)
        if (own_cost := _cost(pairs, found.rows)) < cost or not best.rows:
            best, cost = found, own_cost
    return best


def _cost(pairs: Pairs, medoids: list[int]) -> float:
    return pairs.source.reduce(NearestMedoid(pairs, medoids).assignment).cost


def _sample(pairs: Pairs, size: int, least: int, medoids: list[int], cost: float, draws: Draws) -> tuple[Array, Array]:
    """About `size` ascending host rows that include the `medoids`, and their weights.

    Half the chances go by distance from the medoids, so that far groups are not missed for being small.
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

    # A few rows may hold nearly all the weight, and leave too few others drawn.
    while (drawn := rows_by_chance(data, partial(chances, size), draws))[0].shape[0] < least:
        size *= 4
    return to_host(drawn[0]), to_host(drawn[1])


def sample_size_for(k: int) -> int:
    return max(_LEAST_SAMPLE, min(_ROWS_PER_MEDOID * k, _LARGEST_SAMPLE), 2 * k)


def medoid_path(pairs: Pairs, ks: list[int], draws: Draws) -> Iterator[tuple[Medoids, Assignment]]:
    """For the ascending `ks`, each grown from the last on one sample, with what it gives that sample."""
    rough = draws.distinct_rows(pairs.n_rows, min(32, pairs.n_rows), None).tolist()
    size, cost = sample_size_for(ks[-1]), _cost(pairs, rough)
    rows, own_weights = _sample(pairs, size, ks[-1], rough, cost, draws)
    swaps, medoids = Swaps(pairs.subset(rows), own_weights, exact=False), list[int]()
    for k in ks:
        if k - len(medoids) > 8:  # swaps mend random additions for less than BUILD would take
            spare = [row for row in draws.distinct_rows(len(rows), k, own_weights).tolist() if row not in medoids]
            medoids += spare[: k - len(medoids)]
        medoids, n_iter = swaps.eager(_build(swaps, medoids, k), 100)
        yield Medoids(rows[medoids].tolist(), n_iter), swaps.assignment(medoids)


def _build(swaps: Swaps, medoids: list[int], k: int) -> list[int]:
    while len(medoids) < k:
        medoids = [*medoids, swaps.best_addition(medoids)]
    return medoids
