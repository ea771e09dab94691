"""The M-step of EM: the likeliest components for given moments, for several mixtures at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import (
    Components,
    Moments,
    diagonals,
    mirrored,
    outer,
    precision_factors,
    tentative_factors,
)
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.mixture import float32_will_do
from gpuclust.mixture._column_scales import ColumnScales, column_scales
from gpuclust.mixture._covariances import CovarianceType

_RIDGE = 1e-6
VANISHED = 1e-14
"""A component with a smaller share of the weight is lost in the rounding of the others."""
# Sums are taken about the old means. Where a mean has moved by more than the root of this many standard deviations,
# centring them afterwards would cost that many roundings, so the pass is repeated about the new means.
_MAX_SQUARED_SHIFT, _MAX_SQUARED_SHIFT_IN_FLOAT32 = 2.0**12, 2.0**4
_MAX_PASSES = 4


class MixtureModel:
    """The kind of mixture that is being fitted to `data`. A `ridge` of None is relative to each column's spread."""

    def __init__(self, data: Source, kind: CovarianceType, ridge: float | None) -> None:
        self._data, self.backend, self.kind = data, data.backend, kind
        self.ridge = self.default_ridge if ridge is None else data.backend.full(data.n_features, ridge)

    @cached_property
    def scales(self) -> ColumnScales:
        return column_scales(self._data)

    @cached_property
    def default_ridge(self) -> Array:
        return _RIDGE * self.scales.ridge_variances

    def as_covariance(self, variances: Array) -> Array:
        """Put variances on the diagonal of a matrix, if this kind of mixture has matrices."""
        xp, d = self.backend.xp, variances.shape[0]
        return xp.eye(d, dtype=xp.float64, device=self.backend.device) * variances if self.kind.full else variances


@dataclass(frozen=True)
class MStep:
    """The new mixtures, and for each the mean log-likelihood of the old one and its number of dead components."""

    mixtures: list[Components]
    log_likelihoods: list[float]
    n_dead: list[int]
    float32_will_do: bool


def stacked_moments(block: Block, parts: Sequence[Moments]) -> Moments:
    """Stack the moments of several mixtures. Each one's log-likelihood is entered with its first component."""
    xp, likelihoods = block.backend.xp, block.backend.full(sum(part.masses.shape[0] for part in parts), 0.0)
    first = 0
    for part in parts:
        likelihoods[first], first = part.log_likelihood, first + part.masses.shape[0]
    if len(parts) == 1:
        return replace(parts[0], log_likelihood=likelihoods)
    sums = (xp.concat([getattr(part, name) for part in parts]) for name in ("masses", "firsts", "seconds"))
    return Moments(next(sums), next(sums), next(sums), likelihoods)


def m_step(
    model: MixtureModel,
    layout: FitLayout,
    e_step: Callable[[Array], Moments],
    anchors: Array,
    rounded: bool = False,
    may_round: bool = False,
) -> MStep:
    """Maximise the likelihood, given the stacked moments that `e_step` sums about stacked anchors.

    It waits for the device once, unless a sum must be redone. If `rounded`, tiles may be summed in float32; if
    `may_round`, the result says whether that will do for the next step.
    """
    xp = model.backend.xp
    for _ in range(_MAX_PASSES):
        anchors = xp.astype(anchors, xp.float32 if rounded else xp.float64)
        moments = e_step(anchors)
        means, scatters, blurred = _centred(model, moments, anchors)
        stacked, definite = _maximise(model, layout, moments.masses, means, scatters)
        too_coarse = [~float32_will_do(stacked)] if may_round else []
        likelihoods, masses, n_dead, n_blurred, n_singular, *n_too_coarse = layout.fetch_sums(
            moments.log_likelihood, moments.masses, stacked.weights < VANISHED, blurred, ~definite, *too_coarse
        )
        if not any(n_blurred):
            break
        anchors, rounded = means, False
    mixtures = [stacked[span] for span in layout.spans]
    return MStep(
        [_repaired(model, mixture) for mixture in mixtures] if any(n_singular) else mixtures,
        [likelihood / mass for likelihood, mass in zip(likelihoods, masses, strict=True)],
        list(map(int, n_dead)),
        may_round and not any(n_singular) and not any(n_too_coarse[0]),
    )


def _centred(model: MixtureModel, moments: Moments, anchors: Array) -> tuple[Array, Array, Array]:
    """Return the means, the sums of squares about them, and where centring has blurred a variance beyond the ridge."""
    xp, masses = model.backend.xp, moments.masses[:, None]
    shifts = moments.firsts / xp.where(masses > 0, masses, 1.0)
    means, scatters = anchors + shifts, moments.seconds - outer(moments.firsts, shifts, model.kind.full)
    limit = _MAX_SQUARED_SHIFT if anchors.dtype == xp.float64 else _MAX_SQUARED_SHIFT_IN_FLOAT32
    blurred = moments.firsts * shifts > limit * (diagonals(xp, scatters) + masses * model.ridge)
    if model.kind.full:
        scatters = mirrored(xp, scatters)
    return means, scatters, xp.any(blurred & (means != anchors), axis=1)


def _maximise(
    model: MixtureModel, layout: FitLayout, masses: Array, means: Array, scatters: Array
) -> tuple[Components, Array]:
    """Return the stacked components, and whether their factors hold. A dead one takes its fit's pooled covariance."""
    xp, across = model.backend.xp, (-1, 1, 1) if model.kind.full else (-1, 1)
    totals = layout.repeat(layout.sums(masses))
    weights, pooled = masses / totals, layout.repeat(layout.sums(scatters)) / xp.reshape(totals, across)
    masses, alive = xp.reshape(masses, across), xp.reshape(weights >= VANISHED, across)
    covariances = xp.where(alive, scatters / xp.where(alive, masses, 1.0), pooled) + model.as_covariance(model.ridge)
    covariances = model.kind.constrain(layout, covariances, weights)
    factors, definite = model.backend.interruptible(
        covariances.size * means.shape[1], tentative_factors, xp, covariances
    )
    return Components(xp, weights, means, covariances, factors), definite


def _repaired(model: MixtureModel, mixture: Components) -> Components:
    """Factor a mixture's covariances again, and widen those that are singular."""
    xp, covariances = model.backend.xp, mixture.covariances
    if (factors := precision_factors(xp, covariances)) is None:
        repairs = [_widened(model, covariances[j : j + 1, ...]) for j in range(covariances.shape[0])]
        covariances, factors = (xp.concat(parts) for parts in zip(*repairs, strict=True))
    return replace(mixture, covariances=covariances, factors=factors)


def _widened(model: MixtureModel, covariance: Array) -> tuple[Array, Array]:
    """Return one covariance and its factor. If singular, it gets the default ridge, or a multiple of that."""
    backend, xp, ridge = model.backend, model.backend.xp, model.as_covariance(model.default_ridge)[None, ...]
    widened, alone = covariance, FitLayout(backend, (1,))
    while (factors := precision_factors(xp, widened)) is None:
        widened, ridge = model.kind.constrain(alone, covariance + ridge, backend.full(1, 1.0)), 100 * ridge
        if not xp.all(xp.isfinite(widened)):
            raise ValueError("A covariance overflowed. Rescale X, and any given means and precisions.")
    return widened, factors
