"""Expectation-maximisation for Gaussian mixtures (Dempster, Laird and Rubin, 1977)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from gpuclust._algorithms.covariances import CovarianceType
from gpuclust._algorithms.spread import column_variances
from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.gaussians import Components, Moments, precision_factors
from gpuclust._primitives.mixture import expected_moments, labelled_moments, log_densities
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.picking import Largest, largest_rows

_RIDGE = 1e-6
_VANISHED = 1e-14  # a smaller share of the weight is lost in the rounding of the others
_TOL_THAT_NEEDS_FLOAT64 = 1e-5


@dataclass(frozen=True)
class MixtureFit:
    components: Components
    log_likelihoods: list[float]
    """The mean over the rows, before each M-step."""
    converged: bool


class Model:
    """What is being fitted to `data`. A `ridge` of None is relative to each column's spread."""

    def __init__(self, data: Source, kind: CovarianceType, ridge: float | None) -> None:
        self._data, self.kind = data, kind
        self.ridge = self.default_ridge if ridge is None else data.backend.full(data.n_features, ridge)

    @cached_property
    def default_ridge(self) -> Array:
        return _RIDGE * column_variances(self._data)


def em(
    data: Source,
    model: Model,
    components: Components,
    max_iter: int,
    tol: float,
    on_iteration: Callable[[], object],
    previous: float = -math.inf,
) -> MixtureFit:
    """Alternate E and M until the mean log-likelihood changes by less than `tol` from the `previous` one."""
    history: list[float] = []
    revivals_left = components.means.shape[0]
    for _ in range(max_iter):
        moments = data.reduce(expected_moments, components, model.ridge, not 0 < tol < _TOL_THAT_NEEDS_FLOAT64)
        history.append(moments.log_likelihood / float(data.backend.xp.sum(moments.masses)))
        components, revived = _revive(data, maximise(data, model, moments), revivals_left)
        revivals_left -= revived
        on_iteration()
        if abs(history[-1] - previous) < tol and not revived:
            return MixtureFit(components, history, converged=True)
        previous = history[-1]
    return MixtureFit(components, history, converged=False)


def start_at(data: Source, model: Model, centers: Array) -> Components:
    """The mixture of the rows nearest to each centre."""
    full = model.kind.full
    moments = data.reduce(lambda block: labelled_moments(block, nearest_centers(block, centers), centers, full))
    return maximise(data, model, moments)


def maximise(data: Source, model: Model, moments: Moments) -> Components:
    """The M-step. A component with no weight takes the pooled covariance, for want of its own."""
    xp, total = data.backend.xp, data.backend.xp.sum(moments.masses)
    weights, across = moments.masses / total, (-1, 1, 1) if model.kind.full else (-1, 1)
    masses, alive = xp.reshape(moments.masses, across), xp.reshape(weights >= _VANISHED, across)
    covariances = xp.where(
        alive, moments.scatters / xp.where(alive, masses, 1.0), xp.sum(moments.scatters, axis=0) / total
    )
    covariances = model.kind.constrain(xp, covariances + _as_diagonal(data, model, model.ridge), weights)
    factors = precision_factors(xp, covariances)
    if factors is None:
        repairs = [_widen(data, model, covariances[j : j + 1, ...]) for j in range(weights.shape[0])]
        covariances, factors = (xp.concat(parts) for parts in zip(*repairs, strict=True))
    return Components(xp, weights, moments.means, covariances, factors)


def _as_diagonal(data: Source, model: Model, variances: Array) -> Array:
    xp = data.backend.xp
    return (
        xp.eye(data.n_features, dtype=xp.float64, device=data.backend.device) * variances
        if model.kind.full
        else variances
    )


def _widen(data: Source, model: Model, covariance: Array) -> tuple[Array, Array]:
    """One covariance and its factor. If singular, it gets the default ridge, or as many times that as it takes."""
    xp, ridge = data.backend.xp, _as_diagonal(data, model, model.default_ridge)[None, ...]
    widened = covariance
    while (factors := precision_factors(xp, widened)) is None:
        widened, ridge = model.kind.constrain(xp, covariance + ridge, data.backend.full(1, 1.0)), 100 * ridge
        if not xp.all(xp.isfinite(widened)):
            raise ValueError("A covariance overflowed. Rescale X, and any given means and precisions.")
    return widened, factors


def _revive(data: Source, components: Components, at_most: int) -> tuple[Components, int]:
    """Move components that have lost all their weight onto the least likely rows; say how many moved."""
    xp, k = data.backend.xp, components.means.shape[0]
    dead = components.weights < _VANISHED
    count = min(int(xp.count_nonzero(dead)), at_most)
    if not count:
        return components, 0
    ceiling = float(xp.max(components.log_constants())) + math.log(k) + 1
    rows = data.reduce(_least_likely_rows, components, ceiling, count).rows
    dead &= xp.cumulative_sum(xp.astype(dead, xp.int64)) <= rows.shape[0]
    means, weights = xp.asarray(components.means, copy=True), xp.where(dead, 1 / k, components.weights)
    means[dead] = data.take(rows)
    return replace(components, weights=weights / xp.sum(weights), means=means), rows.shape[0]


def _least_likely_rows(block: Block, components: Components, ceiling: float, count: int) -> Largest:
    return largest_rows(block, ceiling - log_densities(block, components), count)
