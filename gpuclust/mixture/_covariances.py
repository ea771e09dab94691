"""The covariance types of a Gaussian mixture.

EM works on one matrix, or one diagonal, for each component. A type says how those are tied together, and converts
to and from scikit-learn's compact shape.
"""

from typing import Any, ClassVar

from gpuclust._backend.arrays import Array


class CovarianceType:
    full: ClassVar[bool]
    """Whether each component has a matrix rather than a diagonal."""
    isotropic: ClassVar[bool] = False
    """Whether all the columns share one variance, so that their units matter."""
    tied: ClassVar[bool] = False
    """Whether all the components share one covariance."""

    def compact(self, matrices: Array) -> Array:
        return matrices

    def expand(self, xp: Any, compact: Array, k: int, d: int) -> Array:
        return compact

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        """Give the shape of the compact form."""
        raise NotImplementedError

    def n_parameters(self, k: int, d: int) -> int:
        raise NotImplementedError

    def n_mixture_parameters(self, k: int, d: int) -> int:
        """Count the free parameters of a whole mixture, with its weights and means."""
        return k - 1 + k * d + self.n_parameters(k, d)


class Full(CovarianceType):
    full = True

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    def n_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2


class Tied(CovarianceType):
    full = True
    tied = True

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
    isotropic = True

    def compact(self, matrices: Array) -> Array:
        return matrices[:, 0]

    def expand(self, xp: Any, compact: Array, k: int, d: int) -> Array:
        return xp.broadcast_to(compact[:, None], (k, d))

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def n_parameters(self, k: int, d: int) -> int:
        return k


COVARIANCE_TYPES = {"full": Full(), "tied": Tied(), "diag": Diagonal(), "spherical": Spherical()}
