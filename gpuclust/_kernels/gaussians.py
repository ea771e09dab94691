"""Gaussian components in the form that densities are computed from, and the moments that they are fitted to."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array, library_of


@dataclass(frozen=True)
class Components:
    """Covariances and factors are (k, d, d), or (k, d) if diagonal; all arrays are float64."""

    xp: Any
    weights: Array
    means: Array
    covariances: Array
    factors: Array
    """Upper triangular U with U U' the precision, so that (x - mean) U is standard normal."""

    def __getitem__(self, span: slice) -> "Components":
        parts = self.weights[span], self.means[span, :], self.covariances[span, ...], self.factors[span, ...]
        return Components(self.xp, *parts)

    @property
    def full(self) -> bool:
        return bool(self.factors.ndim == 3)

    def log_constants(self) -> Array:
        """Compute each component's log weight plus its log density at its mean."""
        xp = self.xp
        log_weights = xp.where(self.weights > 0, xp.log(xp.where(self.weights > 0, self.weights, 1.0)), -xp.inf)
        log_scales = xp.sum(xp.log(diagonals(xp, self.factors)), axis=1)
        return log_weights + log_scales - self.means.shape[1] * math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Moments:
    """Each component's sums of w, w y and w y y', for y = x - anchor. Those about the same anchors merge with `+`."""

    masses: Array
    firsts: Array
    seconds: Array
    """(k, d, d), right at least in the lower triangles; or (k, d) for the diagonals alone."""
    log_likelihood: Array

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*map(operator.add, vars(self).values(), vars(other).values()))


def outer(left: Array, right: Array, full: bool) -> Array:
    """Take the outer product of each pair of rows, or only its diagonal."""
    return left[:, :, None] * right[:, None, :] if full else left * right


def mirrored(xp: Any, matrices: Array) -> Array:
    """Make matrices symmetric, from their lower triangles."""
    numbers = xp.arange(matrices.shape[-1], device=matrices.device)
    return xp.where(numbers[:, None] >= numbers, matrices, matrices.mT)


def diagonals(xp: Any, matrices: Array) -> Array:
    return xp.linalg.diagonal(matrices) if matrices.ndim == 3 else matrices


def tentative_factors(xp: Any, covariances: Array) -> tuple[Array, Array]:
    """Compute `Components.factors`, and whether each holds: whether its covariance is definite beyond rounding.

    Nothing here waits for a GPU. If NumPy fails on one covariance, none of the factors holds.
    """
    variances = diagonals(xp, covariances)
    scales, positive = 1 / xp.sqrt(xp.where(variances > 0, variances, 1.0)), xp.all(variances > 0, axis=1)
    if covariances.ndim == 2:
        return scales, positive
    identity = xp.eye(covariances.shape[1], dtype=xp.float64, device=covariances.device)
    correlations = covariances * scales[:, :, None] * scales[:, None, :]
    try:
        lower = xp.linalg.cholesky(correlations)
    except ValueError:  # NumPy's LinAlgError
        return xp.broadcast_to(identity, covariances.shape), positive & False
    definite = positive & xp.all(diagonals(xp, lower) > 1e-7, axis=1)
    if library_of(lower) != "numpy":  # CuPy raises nothing, and leaves a failed factor unspecified
        definite = definite & xp.all(xp.abs(lower @ lower.mT - correlations) < 1e-8, axis=(1, 2))
    return xp.triu(xp.linalg.inv(xp.where(definite[:, None, None], lower, identity)).mT) * scales[:, :, None], definite


def precision_factors(xp: Any, covariances: Array) -> Array | None:
    """Return the factors of `tentative_factors` if they all hold, and otherwise None."""
    factors, definite = tentative_factors(xp, covariances)
    return factors if xp.all(definite) else None
