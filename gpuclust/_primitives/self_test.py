"""Small inputs on which each configuration of a GPU kernel must equal the portable body before it is trusted.

They have ragged tiles, an offset, ties and weights. Every case launches the same configurations as the calls it
stands for.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.cuda import body as cuda
from gpuclust._kernels.gaussians import Components
from gpuclust._kernels.label_groups import Groups
from gpuclust._primitives.metrics import SQUARED, Metric

_N_ROWS = 157
_WIDTHS = (10, 16, 32, 64, 128)  # the widest input of each class of kernels
_CENTER_COUNTS = (16, 32, 64)


class Case(NamedTuple):
    primitive: str
    single: bool
    n_features: int
    variant: Any


def case_like(block: Block, primitive: str, variant: Any) -> Case:
    def standing_for(size: int, limits: tuple[int, ...]) -> int:
        return next((limit - 1 for limit in limits if size <= limit), 137)

    if primitive == "nearest":
        variant = standing_for(variant, _CENTER_COUNTS)
    single = block.values.dtype == block.backend.xp.float32
    return Case(primitive, single, standing_for(block.n_features, _WIDTHS), variant)


def passes(backend: Backend, case: Case) -> bool:
    tolerance = 1e-4 if case.primitive == "mixture" and case.variant[1] else 1e-9
    return all(
        np.abs(to_host(found) - to_host(expected)).max() <= tolerance * np.abs(to_host(expected)).max()
        for found, expected in zip(outcome(backend, case, cuda), outcome(backend, case, portable), strict=True)
    )


def outcome(backend: Backend, case: Case, body: Any) -> list[Array]:
    rng = np.random.default_rng(0)
    points = 100 + rng.normal(size=(_N_ROWS, case.n_features)).astype(np.float32)
    points[::5] = points[::5].round()
    points[11::12] = points[2]
    values = backend.asarray(points if case.single else points.astype(np.float64))
    block = Block(replace(backend, threads=1), values, 128.0, backend.asarray(rng.random(_N_ROWS)))
    return _TRIALS[case.primitive](body, block, case.variant)


def _cycle(block: Block, period: int) -> Array:
    return block.backend.arange(_N_ROWS, block.backend.xp.int32) % period


def _nearest(body: Any, block: Block, n_centers: int) -> list[Array]:
    centers = block.points(slice(0, n_centers))
    return list(body.reassigner(block, n_centers)(centers, _cycle(block, n_centers) - 1, centers))


def _moves(body: Any, block: Block, _: None) -> list[Array]:
    return list(body.tally_moves(block, _cycle(block, 3) - 1, _cycle(block, 37), block.points(slice(0, 37))))


def _own(body: Any, block: Block, _: None) -> list[Array]:
    return [body.own_distances(block, block.points(slice(0, 7)), _cycle(block, 7))]


def _keys(body: Any, block: Block, metric: Metric) -> list[Array]:
    return [body.reduced_distances_to(block, metric, block.points(slice(0, 19)))(slice(3, 40))]


def _neighbors(body: Any, block: Block, metric: Metric) -> list[Array]:
    return list(body.top_k(block, metric, "brute", block.points(slice(0, 5)), 6))


def _sums(body: Any, block: Block, metric: Metric) -> list[Array]:
    groups = Groups(block.backend, _cycle(block, 2)[None, :], 2)
    return [body.label_sums(block, metric, block.points(slice(0, 3)) + shift, groups) for shift in (0.0, 0.25)]


def _mixture(body: Any, block: Block, variant: tuple[bool, bool]) -> list[Array]:
    (full, rounded), backend, xp, d = variant, block.backend, block.backend.xp, block.n_features
    factors = backend.full((3, d, d) if full else (3, d), 1 / d)
    factors = xp.triu(factors) if full else factors
    components = Components(xp, backend.full(3, 1 / 3), block.points(slice(0, 3)), factors, factors)
    dtype = xp.float32 if rounded and body is cuda else xp.float64
    shares = body.posteriors(block, components, dtype)
    *sums, seconds, likelihood = body.moments(
        block, shares(slice(0, _N_ROWS)), xp.astype(components.means, dtype), full
    )
    return [*sums, xp.tril(seconds) if full else seconds, likelihood]


_TRIALS: dict[str, Callable[[Any, Block, Any], list[Array]]] = {
    "nearest": _nearest,
    "moves": _moves,
    "own": _own,
    "keys": _keys,
    "capped": lambda body, block, _: _keys(body, block, SQUARED),
    "neighbors": _neighbors,
    "sums": _sums,
    "mixture": _mixture,
}
