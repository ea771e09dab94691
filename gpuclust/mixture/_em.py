"""Expectation-maximisation for Gaussian mixtures (Dempster, Laird and Rubin, 1977)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.source import PerFit, Source
from gpuclust._kernels.gaussians import Components, Moments, diagonals, outer, precision_factors, tentative_factors
from gpuclust._primitives.mixture import (
    expected_moments,
    float32_pays,
    float32_will_do,
    labelled_moments,
    log_densities,
)
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows
from gpuclust.mixture._covariances import CovarianceType
from gpuclust.mixture._ridge import column_variances

_RIDGE = 1e-6
_VANISHED = 1e-14  # a smaller share of the weight is lost in the rounding of the others
_TOL_THAT_NEEDS_FLOAT64 = 1e-5
# Sums are taken about the old means. Where a mean has moved by more than the root of this many standard deviations,
# centring them afterwards would cost that many roundings, so the pass is repeated about the new means.
_MAX_SQUARED_SHIFT, _MAX_SQUARED_SHIFT_IN_FLOAT32 = 2.0**12, 2.0**4
_MAX_PASSES = 4


@dataclass(frozen=True)
class MixtureFit:
    components: Components
    log_likelihoods: list[float]
    """The mean over the rows, before each M-step."""
    converged: bool

    def on_host(self) -> "MixtureFit":
        """For storing, not for computing with."""
        arrays = {name: to_host(array) for name, array in vars(self.components).items() if name != "xp"}
        return replace(self, components=Components(None, **arrays))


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
    may_round = not 0 < tol < _TOL_THAT_NEEDS_FLOAT64 and all(
        data.reduce(lambda block: [float32_pays(block, components)])
    )
    rounded = may_round and bool(float32_will_do(components))
    for _ in range(max_iter):
        expect = partial(data.reduce, expected_moments, components)
        step = _step(data, model, expect, components.means, rounded, may_round)
        history.append(step.log_likelihood)
        components, revived = _revive(data, step.components, min(step.n_dead, revivals_left))
        revivals_left, rounded = revivals_left - revived, step.float32_will_do
        on_iteration()
        if abs(history[-1] - previous) < tol and not revived:
            return MixtureFit(components, history, converged=True)
        previous = history[-1]
    return MixtureFit(components, history, converged=False)


def start_at(data: Source, model: Model, centers: Array) -> Components:
    """The mixture of the rows nearest to each centre."""
    expect = partial(data.reduce, labelled_moments, data.map(nearest_centers, centers), model.kind.full)
    return _step(data, model, expect, centers).components


@dataclass(frozen=True)
class _Step:
    components: Components
    log_likelihood: float
    n_dead: int
    float32_will_do: bool


def _step(
    data: Source,
    model: Model,
    expect: Callable[[Array], Moments],
    anchors: Array,
    rounded: bool = False,
    may_round: bool = False,
    known: Moments | None = None,
) -> _Step:
    """E, by `expect(anchors)` if not `known`, and then M, with one wait for the device unless a sum is redone."""
    xp = data.backend.xp
    for _ in range(_MAX_PASSES):
        anchors = xp.astype(anchors, xp.float32 if rounded else xp.float64)
        moments, known = known or expect(anchors), None
        means, scatters, blurred = _centred(data, model, moments, anchors)
        components, definite = _maximise(data, model, moments.masses, means, scatters)
        log_likelihood, n_dead, blurred, definite, *will_do = data.backend.fetch(
            moments.log_likelihood / xp.sum(moments.masses),
            xp.count_nonzero(components.weights < _VANISHED),
            blurred,
            definite,
            *([float32_will_do(components)] if may_round else []),
        )
        if not blurred:
            break
        anchors, rounded = means, False
    if not definite:
        repairs = [_widen(data, model, components.covariances[j : j + 1, ...]) for j in range(means.shape[0])]
        covariances, factors = (xp.concat(parts) for parts in zip(*repairs, strict=True))
        components = replace(components, covariances=covariances, factors=factors)
    return _Step(components, log_likelihood, int(n_dead), bool(definite and any(will_do)))


def _centred(data: Source, model: Model, moments: Moments, anchors: Array) -> tuple[Array, Array, Array]:
    """Means, sums of squares about them, and whether centring has blurred a variance beyond the ridge."""
    xp, masses = data.backend.xp, moments.masses[:, None]
    shifts = moments.firsts / xp.where(masses > 0, masses, 1.0)
    means, scatters = anchors + shifts, moments.seconds - outer(moments.firsts, shifts, model.kind.full)
    limit = _MAX_SQUARED_SHIFT if anchors.dtype == xp.float64 else _MAX_SQUARED_SHIFT_IN_FLOAT32
    blurred = moments.firsts * shifts > limit * (diagonals(xp, scatters) + masses * model.ridge)
    if model.kind.full:
        scatters = xp.tril(scatters) + xp.tril(scatters, k=-1).mT
    return means, scatters, xp.any(blurred & (means != anchors))


def _maximise(data: Source, model: Model, masses: Array, means: Array, scatters: Array) -> tuple[Components, Array]:
    """The M-step, and whether its factors hold. A component with no weight takes the pooled covariance."""
    xp, total = data.backend.xp, data.backend.xp.sum(masses)
    weights, across = masses / total, (-1, 1, 1) if model.kind.full else (-1, 1)
    masses, alive = xp.reshape(masses, across), xp.reshape(weights >= _VANISHED, across)
    covariances = xp.where(alive, scatters / xp.where(alive, masses, 1.0), xp.sum(scatters, axis=0) / total)
    covariances = model.kind.constrain(xp, covariances + _as_diagonal(data, model, model.ridge), weights)
    factors, definite = tentative_factors(xp, covariances)
    return Components(xp, weights, means, covariances, factors), definite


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


def _revive(data: Source, components: Components, count: int) -> tuple[Components, int]:
    """Move up to `count` components that have lost all their weight onto the least likely rows; say how many moved."""
    if not count:
        return components, 0
    xp, k, dead = data.backend.xp, components.means.shape[0], components.weights < _VANISHED
    ceiling = float(xp.max(components.log_constants())) + math.log(k) + 1
    rows = data.reduce(_least_likely_rows, components, ceiling, count).rows
    dead &= xp.cumulative_sum(xp.astype(dead, xp.int64)) <= rows.shape[0]
    means, weights = xp.asarray(components.means, copy=True), xp.where(dead, 1 / k, components.weights)
    means[dead] = data.take(rows)
    return replace(components, weights=weights / xp.sum(weights), means=means), rows.shape[0]


def _least_likely_rows(block: Block, components: Components, ceiling: float, count: int) -> LargestRows:
    return largest_rows(block, ceiling - log_densities(block, components), count)


def em_together(data: Source, model: Model, fits: list[MixtureFit], max_iter: int, tol: float) -> list[MixtureFit]:
    """`em` for several mixtures, all advanced in each read of the data."""
    fits = [MixtureFit(fit.components, [], converged=False) for fit in fits]
    for _ in range(max_iter):
        if not (active := [index for index, fit in enumerate(fits) if not fit.converged]):
            break
        mixtures = [fits[index].components for index in active]
        found = data.reduce(
            lambda block, all_: PerFit(expected_moments(block, each, each.means) for each in all_), mixtures
        )
        for index, components, moments in zip(active, mixtures, found, strict=True):
            step = _step(
                data, model, partial(data.reduce, expected_moments, components), components.means, known=moments
            )
            history = [*fits[index].log_likelihoods, step.log_likelihood]
            fits[index] = MixtureFit(
                step.components, history, len(history) > 1 and abs(history[-1] - history[-2]) < tol
            )
    return fits
