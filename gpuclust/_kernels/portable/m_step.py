"""This module is the M-step of EM: the likeliest components for given moments, for stacked mixtures."""

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import (
    MAX_SQUARED_SHIFT,
    MAX_SQUARED_SHIFT_IN_FLOAT32,
    VANISHED,
    Components,
    CovarianceRule,
    Moments,
    Stacking,
    diagonals,
    float32_will_do,
    mirrored,
    on_diagonal,
    outer,
    tentative_factors,
)


def update_components(
    anchors: Block, layout: Stacking, moments: Moments, rule: CovarianceRule, may_round: bool
) -> tuple[Components, Array]:
    backend, xp, full = anchors.backend, anchors.backend.xp, moments.seconds.ndim == 3
    means, scatters, blurred = _centred(anchors, moments, rule.ridge)
    totals, across = layout.sums(moments.masses), (-1, 1, 1) if full else (-1, 1)
    weights, masses = moments.masses / layout.repeat(totals), xp.reshape(moments.masses, across)
    dead = weights < VANISHED
    if rule.tied or backend.waits_to_read or xp.any(dead):
        pooled = layout.repeat(layout.sums(scatters) / xp.reshape(totals, across))
        pools = xp.reshape(dead | rule.tied, across)
        covariances = xp.where(pools, pooled, scatters / xp.where(pools, 1.0, masses))
    else:
        covariances = scatters / masses
    covariances += on_diagonal(xp, rule.ridge, full)
    if rule.isotropic:
        covariances[...] = xp.sum(covariances, axis=1, keepdims=True) / anchors.n_features
    factors, definite = backend.interruptible(covariances.size * anchors.n_features, tentative_factors, xp, covariances)
    components = Components(xp, weights, means, covariances, factors)

    findings = backend.full((weights.shape[0], 5), 1.0)
    findings[:, 0] = layout.repeat(moments.log_likelihood / totals)
    for at, flags in enumerate([dead, blurred, ~definite, *([~float32_will_do(components)] if may_round else [])], 1):
        findings[:, at] = flags if backend.on_host else xp.astype(flags, xp.float64)
    return components, findings


def _centred(anchors: Block, moments: Moments, ridge: Array) -> tuple[Array, Array, Array]:
    """Return the means, the sums of squares about them, and where centring has blurred a variance beyond the ridge."""
    xp, masses, full = anchors.backend.xp, moments.masses[:, None], moments.seconds.ndim == 3
    shifts = moments.firsts / xp.where(masses > 0, masses, 1.0)
    means, scatters = anchors.values + shifts, moments.seconds - outer(moments.firsts, shifts, full)
    limit = MAX_SQUARED_SHIFT if anchors.values.dtype == xp.float64 else MAX_SQUARED_SHIFT_IN_FLOAT32
    blurred = moments.firsts * shifts > limit * (diagonals(xp, scatters) + masses * ridge)
    return means, mirrored(xp, scatters) if full else scatters, xp.any(blurred & (means != anchors.values), axis=1)
