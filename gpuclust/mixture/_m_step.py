"""The M-step of EM: the likeliest components for given moments, for several mixtures at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from gpuclust._backend.arrays import Array
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import Components, CovarianceRule, Moments, on_diagonal, precision_factors
from gpuclust._primitives.mixture import Findings, update_components
from gpuclust._primitives.mixture_layout import MixtureLayout
from gpuclust.mixture._column_scales import ColumnScales, column_scales
from gpuclust.mixture._covariances import CovarianceType

_RIDGE = 1e-6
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


@dataclass(frozen=True)
class MStep:
    """The new mixtures, and what was found out about each."""

    mixtures: list[Components]
    findings: list[Findings]
    stacked: Components
    """The same mixtures in one set of arrays, ready for the next E-step."""


def m_step(
    model: MixtureModel,
    layout: MixtureLayout,
    e_step: Callable[[Array], Moments],
    anchors: Array,
    rounded: bool = False,
    may_round: bool = False,
) -> MStep:
    """Maximise the likelihood, given the stacked moments that `e_step` sums about stacked anchors.

    It waits for the device once, unless a mean has moved so far that the pass must be repeated about it, or a
    covariance is singular. If `rounded`, tiles may be summed in float32; if `may_round`, the findings say whether that
    will do for the next step.
    """
    xp, rule = model.backend.xp, CovarianceRule(model.ridge, model.kind.tied, model.kind.isotropic)
    for _ in range(_MAX_PASSES):
        anchors = xp.astype(anchors, xp.float32 if rounded else xp.float64, copy=False)
        stacked, findings = update_components(layout, e_step(anchors), anchors, rule, may_round)
        if not any(found.n_blurred for found in findings):
            break
        anchors, rounded = stacked.means, False
    mixtures = layout.unstack_components(stacked)
    if any(found.n_singular for found in findings):
        mixtures = [_repaired(model, mixture) for mixture in mixtures]
        stacked = layout.stack_components(mixtures)
    return MStep(mixtures, findings, stacked)


def _repaired(model: MixtureModel, mixture: Components) -> Components:
    """Factor a mixture's covariances again, and widen those that are singular."""
    xp, covariances = model.backend.xp, mixture.covariances
    if (factors := precision_factors(xp, covariances)) is None:
        repairs = [_widened(model, covariances[j : j + 1, ...]) for j in range(covariances.shape[0])]
        covariances, factors = (xp.concat(parts) for parts in zip(*repairs, strict=True))
    return replace(mixture, covariances=covariances, factors=factors)


def _widened(model: MixtureModel, covariance: Array) -> tuple[Array, Array]:
    """Return one covariance and its factor. If singular, it gets the default ridge, or a multiple of that."""
    xp, widened, ridge = model.backend.xp, covariance, model.default_ridge
    ridge = xp.mean(ridge) if model.kind.isotropic else on_diagonal(xp, ridge, model.kind.full)
    while (factors := precision_factors(xp, widened)) is None:
        widened, ridge = covariance + ridge, 100 * ridge
        if not xp.all(xp.isfinite(widened)):
            raise ValueError("A covariance overflowed. Rescale X, and any given means and precisions.")
    return widened, factors
