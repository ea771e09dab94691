"""These are the self-tests of the steps of k-means. Each gives a list of answers for `self_test.py` to compare.

They have fits of different sizes, of which one takes no part, and rows that are loaded both singly and in fours.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.fits import Blend, Fits, Members, Totals, Trials
from gpuclust._kernels.portable.kmeans_steps import PortableSteps
from gpuclust._kernels.request import Operation, Request
from gpuclust._kernels.steps import Steps
from gpuclust._primitives.protocol import Body

_PORTABLE = PortableSteps(lambda block, request: portable)
_SIZES, _FITS = (3, 1, 2), (0, 2)


def _steps(body: Body) -> Steps:
    return body.KMEANS_STEPS or _PORTABLE


def _labels(block: Block, sizes: tuple[int, ...], run: int) -> Array:
    """Label the rows in each fit by turns, `run` of them at a time."""
    return block.backend.asarray((np.arange(block.n_rows) // run % np.array(sizes)[:, None]).astype(np.int32))


def _aligned(block: Block) -> Block:
    values = block.values[:40, : block.n_features // 4 * 4]
    return replace(block, values=block.backend.xp.asarray(values, copy=True), weights=None)


def _clusters(block: Block, first: int) -> tuple[Block, Totals]:
    """Take some rows for the means of clusters, of which one is empty."""
    backend, means = block.backend, block.points(slice(first, first + sum(_SIZES)))
    weights, stale = (backend.asarray(np.roll(own, first)) for own in ([2.0, 0, 1, 9, 4, 3], np.eye(6, dtype=bool)[0]))
    return Block(backend, means, block.magnitude), Totals(weights, means, 3 * weights * weights, stale)


def _numbers(block: Block, *arrays: Array) -> list[Array]:
    return [block.backend.xp.astype(array, block.backend.xp.float64) for array in arrays]


def _nearest(body: Body, block: Block, request: Request) -> list[Array]:
    layout = Fits(block.backend, (2, 1, request.n_others))
    parts = block.subset(slice(0, 70)), _aligned(block)
    centers = block.points(slice(0, sum(layout.sizes)))
    return [_steps(body).label(part, layout, _FITS, centers[:, : part.n_features]) for part in parts]


def _moves(body: Body, block: Block, request: Request) -> list[Array]:
    layout, few = Fits(block.backend, _SIZES), _aligned(block)
    labels = _labels(few, _SIZES, 1), _labels(few, _SIZES, 7)
    members, _ = _steps(body).relabel(few, layout, layout.fits, labels[0], Members(few.points(slice(0, sum(_SIZES)))))
    _, totals = _steps(body).relabel(few, layout, _FITS, labels[1], members)
    many = block.subset(block.backend.arange(1100) % block.n_rows)  # So many rows are summed in two parts.
    before, after = (_labels(many, (2,), run)[0, :] for run in (520, 525))
    moved = body.tally_moves(many, before, after, block.points(slice(0, 2)))
    return _numbers(block, *totals, *moved)


def _move_centers(body: Body, block: Block, request: Request) -> list[Array]:
    steps, (centers, earlier), (_, totals) = _steps(body), _clusters(block, 0), _clusters(block, 2)
    found = [*steps.merge(centers, earlier, totals, 0.7), steps.directions(centers, totals.means)]
    found.append(steps.recombine(centers, totals.means, 2 * totals.means, [12, 5, 6, 0], [Blend(4, 1, 0.3)]))
    for spherical in (False, True):
        means, stretched, figures = steps.step(centers, totals, spherical, 1.6)
        found += [means, stretched, *figures]
    return _numbers(block, *found)


def _bisect(body: Body, block: Block, request: Request) -> list[Array]:
    steps, layout, few = _steps(body), Fits(block.backend, _SIZES), block.subset(slice(0, 20))
    (means, totals), labels = _clusters(block, 20), _labels(few, _SIZES, 1)
    across = steps.cut_directions(few, layout, _FITS, labels, totals, 0.37)
    halves = steps.first_halves(means, totals, across)
    sides = steps.nearer_halves(few, layout, _FITS, labels, halves)
    split, figures = steps.split_gains(means.subset(slice(0, 3)), totals)
    return [across, halves, sides, split, *figures]


def _merge_costs(body: Body, block: Block, request: Request) -> list[Array]:
    means, layout = Block(block.backend, block.points(slice(0, 10)), block.magnitude), Fits(block.backend, (7, 1, 2))
    return list(_steps(body).merge_costs(means, layout, _FITS, block.row_weights()[:10]))


def _seed(body: Body, block: Block, request: Request) -> list[Array]:
    backend, xp, pool = block.backend, block.backend.xp, block.subset(slice(0, 60))
    trials, chosen = Trials(backend.full(1, 0, xp.int64), backend.full((1, 60), 1e9)), backend.empty(3, xp.int64)
    for center in range(3):
        trials = _steps(body).seed(pool, trials, chosen, backend.asarray(np.array([[0.3, 0.0], [0.9, 0.5]])), center)
    return [chosen]


CHECKS: dict[Operation, Callable[[Body, Block, Request], list[Array]]] = {
    "nearest_centers": _nearest,
    "tally_moves": _moves,
    "move_centers": _move_centers,
    "bisect": _bisect,
    "merge_costs": _merge_costs,
    "seed": _seed,
}
