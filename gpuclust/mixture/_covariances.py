"""The covariance types of a Gaussian mixture.

EM works on one matrix, or one diagonal, for each component. A type says how those are tied together, and converts
to and from scikit-learn's compact shape.
"""

from typing import Any, ClassVar

from gpuclust._backend.arrays import Array


class CovarianceType:
    full: ClassVar[bool]
    """Whether each component has a matrix rather than a diagonal."""

    def constrain(self, xp: Any, covariances: Array, weights: Array) -> Array:
        """The likeliest covariances of this type, given each component's own."""
        return covariances

    def compact(self, matrices: Array) -> Array:
        return matrices

    def expand(self, xp: Any, compact: Array, k: int, d: int) -> Array:
        return compact

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        """Of the compact form."""
        raise NotImplementedError

    def n_parameters(self, k: int, d: int) -> int:
        raise NotImplementedError

    def n_mixture_parameters(self, k: int, d: int) -> int:
        """With the weights and means."""
        return k - 1 + k * d + self.n_parameters(k, d)


class Full(CovarianceType):
    full = True

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    def n_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2


class Tied(CovarianceType):
    full = True

    def constrain(self, xp: Any, covariances: Array, weights: Array) -> Array:
        return xp.broadcast_to(xp.sum(covariances * weights[:, None, None], axis=0), covariances.shape)

    def compact(self, matrices: Array) -> Array:
        return matrices[0, ...]

    def expand(self, xp: Any, compact: Array, k: int, d: int) -> Array:
        return xp.broadcast_to(compact, (k, d, d))

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return d, d

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2


class Diagonal(CovarianceType):
    full = False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d

    def n_parameters(self, k: int, d: int) -> int:
        return k * d


class Spherical(CovarianceType):
    full = False

    def constrain(self, xp: Any, covariances: Array, weights: Array) -> Array:
        return xp.broadcast_to(xp.mean(covariances, axis=1, keepdims=True), covariances.shape)

    def compact(self, matrices: Array) -> Array:
        return matrices[:, 0]

    def expand(self, xp: Any, compact: Array, k: int, d: int) -> Array:
        return xp.broadcast_to(compact[:, None], (k, d))

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def n_parameters(self, k: int, d: int) -> int:
        return k


COVARIANCE_TYPES = {"full": Full(), "tied": Tied(), "diag": Diagonal(), "spherical": Spherical()}
