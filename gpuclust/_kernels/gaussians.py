"""Gaussian components in the form that densities are computed from, and the moments that they are fitted to."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gpuclust._backend.arrays import Array, library_of
from gpuclust._backend.pairwise_sum import row_dots

VANISHED = 1e-14
"""A component with a smaller share of the weight is lost in the rounding of the others, and counts as dead."""
MAX_SQUARED_SHIFT, MAX_SQUARED_SHIFT_IN_FLOAT32 = 2**12, 2**4
"""Sums are taken about anchors. Where a mean lies more than the root of this many standard deviations from its anchor,
centring the sums afterwards costs that many roundings, and the variance counts as blurred.
"""
LEAST_ROOT = 1e-7
"""A correlation matrix counts as singular if its Cholesky factor has a diagonal entry as small as this."""
MAX_COLLINEARITY, FLOAT32_REACH = 2.0**10, 2.0**26
"""Float32 will do while precision times variance is below the first, and means and factors are below the second."""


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


class CovarianceRule(NamedTuple):
    """A rule says how the M-step makes covariances from each component's own."""

    ridge: Array
    """This is added to each column's variance."""
    tied: bool
    """This says whether all of a mixture's components take its pooled covariance, as a dead component always does."""
    isotropic: bool
    """This says whether each column takes the mean of its component's variances."""


class Stacking(Protocol):
    """This says where each of several mixtures lies in arrays whose first axis runs over all their components."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """These are the mixtures' numbers of components."""

    @property
    def edges(self) -> Array:
        """This array on the device has each mixture's first component, and then the number of all components."""

    @property
    def spans(self) -> list[slice]:
        """These are the places of each mixture's components."""

    def stack(self, parts: Sequence[Array]) -> Array:
        """Join one array for each mixture."""

    def sums(self, stacked: Array) -> Array:
        """Add up each mixture's entries."""

    def repeat(self, per_fit: Array) -> Array:
        """Give each component its mixture's entry, or return something that broadcasts to that."""


def outer(left: Array, right: Array, full: bool) -> Array:
    """Take the outer product of each pair of rows, or only its diagonal."""
    return left[:, :, None] * right[:, None, :] if full else left * right


def mirrored(xp: Any, matrices: Array) -> Array:
    """Make matrices symmetric, from their lower triangles."""
    numbers = xp.arange(matrices.shape[-1], device=matrices.device)
    return xp.where(numbers[:, None] >= numbers, matrices, matrices.mT)


def diagonals(xp: Any, matrices: Array) -> Array:
    return xp.linalg.diagonal(matrices) if matrices.ndim == 3 else matrices


def on_diagonal(xp: Any, variances: Array, full: bool) -> Array:
    """Put variances on the diagonal of a matrix if `full`, and otherwise leave them as they are."""
    return xp.eye(variances.shape[0], dtype=xp.float64, device=variances.device) * variances if full else variances


def float32_will_do(components: Components) -> Array:
    """Say for each component whether float32 stays in range, and keeps about five digits of every variance."""
    xp, factors = components.xp, components.factors
    precisions = row_dots(xp, factors, factors) if components.full else factors * factors
    in_range = (xp.abs(components.means) < FLOAT32_REACH) & (precisions < FLOAT32_REACH**2)
    return xp.all(in_range & (precisions * diagonals(xp, components.covariances) < MAX_COLLINEARITY), axis=1)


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
    definite = positive & xp.all(diagonals(xp, lower) > LEAST_ROOT, axis=1)
    if library_of(lower) != "numpy":  # CuPy raises nothing, and leaves a failed factor unspecified
        definite = definite & xp.all(xp.abs(lower @ lower.mT - correlations) < 1e-8, axis=(1, 2))
    return xp.triu(xp.linalg.inv(xp.where(definite[:, None, None], lower, identity)).mT) * scales[:, :, None], definite


def precision_factors(xp: Any, covariances: Array) -> Array | None:
    """Return the factors of `tentative_factors` if they all hold, and otherwise None."""
    factors, definite = tentative_factors(xp, covariances)
    return factors if xp.all(definite) else None
