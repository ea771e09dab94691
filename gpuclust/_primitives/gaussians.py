"""Gaussian components in the form that densities are computed from, and the moments that they are fitted to."""

import math
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._primitives.merging import merge_means


@dataclass(frozen=True)
class Components:
    """Covariances and factors are (k, d, d), or (k, d) if diagonal; all arrays are float64."""

    xp: Any
    weights: Array
    means: Array
    covariances: Array
    factors: Array
    """Upper triangular U with U U' the precision, so that (x - mean) U is standard normal."""

    @property
    def full(self) -> bool:
        return bool(self.factors.ndim == 3)

    def log_constants(self) -> Array:
        """Each component's log weight plus its log density at its mean."""
        xp = self.xp
        log_weights = xp.where(self.weights > 0, xp.log(xp.where(self.weights > 0, self.weights, 1.0)), -xp.inf)
        log_scales = xp.sum(xp.log(diagonals(xp, self.factors)), axis=1)
        return log_weights + log_scales - self.means.shape[1] * math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Moments:
    """Each component's share of the weight, mean and centred sum of squares. Merges across blocks with `+`."""

    xp: Any
    masses: Array
    means: Array
    scatters: Array
    """(k, d, d), or (k, d) for the diagonals alone."""
    log_likelihood: float

    def __add__(self, other: "Moments") -> "Moments":
        means, gap, gap_weights = merge_means(self.xp, self.masses, self.means, other.masses, other.means)
        scatters = self.scatters + other.scatters + outer(gap * gap_weights[:, None], gap, self.scatters.ndim == 3)
        return Moments(self.xp, self.masses + other.masses, means, scatters, self.log_likelihood + other.log_likelihood)


def outer(left: Array, right: Array, full: bool) -> Array:
    """Row by row, or only the diagonal of each."""
    return left[:, :, None] * right[:, None, :] if full else left * right


def diagonals(xp: Any, matrices: Array) -> Array:
    return xp.linalg.diagonal(matrices) if matrices.ndim == 3 else matrices


def precision_factors(xp: Any, covariances: Array) -> Array | None:
    """`Components.factors` for these covariances, or None unless all are positive definite beyond rounding."""
    variances = diagonals(xp, covariances)
    if not xp.all(variances > 0):
        return None
    scales = 1 / xp.sqrt(variances)
    if covariances.ndim == 2:
        return scales
    try:
        lower = xp.linalg.cholesky(covariances * scales[:, :, None] * scales[:, None, :])
    except ValueError:  # NumPy's LinAlgError; CuPy gives NaN instead
        return None
    if not xp.all(diagonals(xp, lower) > 1e-7):
        return None
    return xp.triu(xp.linalg.inv(lower).mT) * scales[:, :, None]
