"""Starting centres: greedy k-means++ (Arthur and Vassilvitskii, 2007), its few-pass form, and random rows."""

import math
from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._kernels.fits import Trials
from gpuclust._primitives.distances import own_distances
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.totals import label_weights
from gpuclust._primitives.weighted_sampling import distinct_draws, draw_rows

# Up to this many rows, or rows for each centre, a shortlist would not be much shorter than the data.
_FEW_ROWS = 4_096
_FEW_ROWS_PER_CENTER = 16
_MIN_ROUNDS = 3
_MIN_DRAWS = 32
_GREEDY_CENTERS = 16


def random_rows(data: Source, n_centers: int, draws: Draws) -> Array:
    """Draw distinct rows in proportion to their weights."""
    weights = data.collect(data.map(Block.row_weights)) if data.weighted else None
    return data.take(draws.distinct_rows(data.n_rows, n_centers, weights))


def kmeans_plus_plus(data: Source, n_centers: int, draws: Draws) -> Array:
    """Choose rows that are far apart and stand for much weight. Large data is first cut to a weighted shortlist."""
    if data.n_rows <= max(_FEW_ROWS, _FEW_ROWS_PER_CENTER * n_centers):
        pool = data.whole()
    elif n_centers == 1:
        return random_rows(data, 1, draws)
    else:
        pool = _shortlist(data, max(n_centers, _MIN_DRAWS), draws)
    return _greedy(pool, n_centers, draws)


def _greedy(pool: Block, n_centers: int, draws: Draws) -> Array:
    """For each centre, draw a few rows by squared distance from the centres so far, and keep the most useful."""
    backend, xp = pool.backend, pool.backend.xp
    uniforms = backend.asarray(draws.uniform((n_centers, 2 + int(math.log(n_centers)))))
    # At first every row is equally far from a centre, and farther than it is from any other row.
    trials = Trials(
        backend.full(1, 0, xp.int64), backend.full((1, pool.n_rows), 5 * pool.n_features * pool.magnitude**2)
    )
    steps, chosen = steps_for(pool, "seed"), backend.empty(n_centers + 1, xp.int64)
    for center in range(n_centers + 1):
        trials = steps.seed(pool, trials, chosen, uniforms, center)
    return pool.points(chosen[1:])


@dataclass(frozen=True)
class _Cover:
    """This holds, for each row of a block, its nearest shortlisted point and the squared distance to it."""

    labels: Array
    gaps: Array


def _shortlist(data: Source, per_round: int, draws: Draws) -> Block:
    """Oversample in a few passes, as in k-means|| (Bahmani et al., 2012); a point weighs as the rows it serves.

    Groups at very different distances hide each other from a round of draws, so the rounds go on for as long as
    they halve the potential: after one that does not, no group with a large share of it can have been passed over.
    """
    xp = data.backend.xp
    rounds: list[Array] = []
    cover: PerBlock[_Cover] | None = None
    masses = data.map(Block.row_weights)
    potential, falling = data.reduce(_total, masses), True
    while potential > 0 and (falling or len(rounds) < _MIN_ROUNDS):
        rows = to_host(draw_rows(data, masses, potential, draws.uniform(per_round))).tolist()
        points = data.take(data.backend.indices(sorted(set(rows))))
        cover = data.map(_extend_cover, cover, points, sum(earlier.shape[0] for earlier in rounds))
        rounds.append(points)
        masses = data.map(lambda block, own: block.weigh(block.resolved(own.gaps)), cover)
        before, potential = potential, data.reduce(_total, masses)
        falling = potential < before / 2
    points = xp.concat(rounds)
    weights = data.reduce(lambda block, own: label_weights(block, own.labels, points.shape[0]), cover)
    return data.block_of(points, weights)


def _extend_cover(block: Block, cover: _Cover | None, points: Array, first_label: int) -> _Cover:
    xp = block.backend.xp
    labels = nearest_centers(block, points)
    gaps = own_distances(block, points, labels)
    if cover is None:
        return _Cover(labels, gaps)
    # Later labels are larger, so a maximum picks them; unlike `where`, it has no branch to mispredict.
    nearer = xp.astype(gaps < cover.gaps, xp.int32)
    return _Cover(xp.maximum(cover.labels, (labels + first_label) * nearer), xp.minimum(gaps, cover.gaps))


def _total(block: Block, masses: Array) -> float:
    return float(block.backend.xp.sum(masses))


def spread_out(data: Source, n_centers: int, draws: Draws) -> Array:
    """Seed a fit to a sample, for relocation to improve. After a few by k-means++, centres are drawn in rounds."""
    xp, pool, rounds = data.backend.xp, data.whole(), [kmeans_plus_plus(data, min(n_centers, _GREEDY_CENTERS), draws)]
    gaps = None
    while (n_drawn := sum(points.shape[0] for points in rounds)) < n_centers:
        latest = pool.resolved(own_distances(pool, rounds[-1], nearest_centers(pool, rounds[-1])))
        gaps = latest if gaps is None else xp.minimum(gaps, latest)
        rows = distinct_draws(pool.weigh(gaps), draws.uniform(min(n_drawn, n_centers - n_drawn)))
        rounds.append(data.take(rows) if len(rows) else xp.tile(rounds[0][:1, :], (n_centers - n_drawn, 1)))
    return rounds[0] if len(rounds) == 1 else xp.concat(rounds)
