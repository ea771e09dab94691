"""Expectation-maximisation for Gaussian mixtures (Dempster, Laird and Rubin, 1977).

This is the only EM loop. It advances any number of mixtures, of any k, with one pass over the data, one M-step and one
wait for the device in each iteration. A single fit is the case of one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpuclust._backend.arrays import to_host
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import VANISHED, Components, float32_will_do
from gpuclust._primitives.mixture import expected_moments, float32_pays, log_densities
from gpuclust._primitives.mixture_layout import MixtureLayout
from gpuclust._primitives.weighted_sampling import LargestRows, largest_rows
from gpuclust.mixture._m_step import MixtureModel, m_step

_TOL_THAT_NEEDS_FLOAT64 = 1e-5
_MAX_STACKED = 2**23  # Mixtures advance in groups with at most this many covariance entries, to bound the memory.
_CATCH_UP = 10  # A start is given up if it would take more iterations than this to catch up with its rival.
_ROUNDING = 1e-9  # Mean log-likelihoods this close count as equal.


@dataclass(frozen=True)
class MixtureFit:
    """A mixture, and how EM reached it."""

    components: Components
    log_likelihoods: list[float]
    """The mean over the rows, before each M-step."""
    converged: bool = False

    @property
    def log_likelihood(self) -> float:
        return self.log_likelihoods[-1] if self.log_likelihoods else -math.inf

    def on_host(self) -> "MixtureFit":
        """Copy the components to the host. The copy is for storing, and cannot be computed with."""
        arrays = {name: to_host(array) for name, array in vars(self.components).items() if name != "xp"}
        return replace(self, components=Components(None, **arrays))


def likeliest(fits: Sequence[MixtureFit]) -> MixtureFit:
    """Choose the first of the fits whose likelihood equals the highest up to rounding."""
    limit = max(fit.log_likelihood for fit in fits) - _ROUNDING
    return next(fit for fit in fits if fit.log_likelihood >= limit)


def em(
    data: Source,
    model: MixtureModel,
    runs: Sequence[Sequence[Components]],
    max_iter: int,
    tol: float,
    on_iteration: Callable[[], object],
    previous: float = -math.inf,
) -> list[MixtureFit]:
    """Fit one mixture for each of `runs`, which lists rival starts for it, and keep the likeliest rival's fit.

    A fit has converged once its mean log-likelihood changes by less than `tol`, at first from `previous`.
    """
    return [fit for group in _groups(runs) for fit in _em(data, model, group, max_iter, tol, on_iteration, previous)]


def _groups(runs: Sequence[Sequence[Components]]) -> Iterator[Sequence[Sequence[Components]]]:
    first = n_entries = 0
    for at, rivals in enumerate(runs):
        own = sum(start.factors.size for start in rivals)
        if at > first and n_entries + own > _MAX_STACKED:
            yield runs[first:at]
            first, n_entries = at, 0
        n_entries += own
    yield runs[first:]


def _em(
    data: Source,
    model: MixtureModel,
    runs: Sequence[Sequence[Components]],
    max_iter: int,
    tol: float,
    on_iteration: Callable[[], object],
    previous: float,
) -> list[MixtureFit]:
    fits = [[MixtureFit(start, []) for start in rivals] for rivals in runs]
    active = [(run, rival) for run, rivals in enumerate(runs) for rival in range(len(rivals))]
    revivals_left = {(run, rival): runs[run][rival].means.shape[0] for run, rival in active}
    may_round = not 0 < tol < _TOL_THAT_NEEDS_FLOAT64 and float32_pays(data, runs[-1][0])
    layout, stacked = _stack(data, [runs[run][rival] for run, rival in active])
    rounded = may_round and bool(data.backend.xp.all(float32_will_do(stacked)))
    for _ in range(max_iter):
        e_step = partial(data.reduce, expected_moments, layout, stacked)
        step = m_step(model, layout, e_step, stacked.means, rounded, may_round)
        rounded = may_round and not any(found.n_singular or found.n_needing_float64 for found in step.findings)
        stacked, gains, any_revived = step.stacked, [[0.0] * len(rivals) for rivals in runs], False
        for (run, rival), mixture, found in zip(active, step.mixtures, step.findings, strict=True):
            history = [*fits[run][rival].log_likelihoods, found.log_likelihood]
            components, n_revived = _revive(data, mixture, min(found.n_dead, revivals_left[run, rival]))
            any_revived |= n_revived > 0
            revivals_left[run, rival] -= n_revived
            gains[run][rival] = math.inf if n_revived else abs(history[-1] - [previous, *history][-2])
            fits[run][rival] = MixtureFit(components, history, converged=gains[run][rival] < tol)
        on_iteration()
        going_on = [at for at, (run, rival) in enumerate(active) if _goes_on(fits[run], rival, gains[run])]
        if not (active := [active[at] for at in going_on]):
            break
        if any_revived:
            layout, stacked = _stack(data, [fits[run][rival].components for run, rival in active])
        elif len(active) < len(layout.sizes):
            layout, stacked = layout.keeping(going_on, stacked)
    return list(map(likeliest, fits))


def _stack(data: Source, mixtures: list[Components]) -> tuple[MixtureLayout, Components]:
    layout = MixtureLayout(data.backend, tuple(mixture.means.shape[0] for mixture in mixtures))
    return layout, layout.stack_components(mixtures)


def _goes_on(rivals: list[MixtureFit], rival: int, gains: list[float]) -> bool:
    """Say whether a fit has yet to converge, and leads its rivals or gains on the leader fast enough to catch up."""
    leader = next(at for at, fit in enumerate(rivals) if fit is likeliest(rivals))
    lag = rivals[leader].log_likelihood - rivals[rival].log_likelihood
    may_win = rival == leader or math.isinf(gains[rival]) or lag < _CATCH_UP * (gains[rival] - gains[leader])
    return may_win and not rivals[rival].converged


def _revive(data: Source, components: Components, count: int) -> tuple[Components, int]:
    """Move up to `count` components that have lost all their weight onto the least likely rows; say how many moved."""
    if not count:
        return components, 0
    xp, k, dead = data.backend.xp, components.means.shape[0], components.weights < VANISHED
    ceiling = float(xp.max(components.log_constants())) + math.log(k) + 1
    rows = data.reduce(_least_likely_rows, components, ceiling, count).rows
    dead &= xp.cumulative_sum(xp.astype(dead, xp.int64)) <= rows.shape[0]
    means, weights = xp.asarray(components.means, copy=True), xp.where(dead, 1 / k, components.weights)
    means[dead] = data.take(rows)
    return replace(components, weights=weights / xp.sum(weights), means=means), rows.shape[0]


def _least_likely_rows(block: Block, components: Components, ceiling: float, count: int) -> LargestRows:
    return largest_rows(block, ceiling - log_densities(block, components), count)
