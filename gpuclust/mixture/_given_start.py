"""The starting weights, means and precisions that a user may give a mixture."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._kernels.gaussians import Components, precision_factors
from gpuclust.mixture._covariances import CovarianceType


class GivenStart:
    """Whichever of a start's weights, means and precisions were given, after checking."""

    def __init__(self, kind: CovarianceType, k: int, d: int, weights: Any, means: Any, precisions: Any) -> None:
        self.means = None if means is None else _checked("means_init", means, (k, d))
        self._fields: dict[str, Array] = {} if means is None else {"means": self.means}
        if weights is not None:
            weights = _checked("weights_init", weights, (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(f"weights_init must be non-negative and sum to 1, got a sum of {weights.sum()}.")
            self._fields["weights"] = weights / weights.sum()
        if precisions is not None:
            precisions = kind.expand(np, _checked("precisions_init", precisions, kind.shape(k, d)), k, d)
            self._fields["covariances"], self._fields["factors"] = _from_precisions(precisions, kind.full)

    def components(self, backend: Backend) -> Components | None:
        """Return the start if all of it is given, and otherwise None."""
        if len(self._fields) < 4:
            return None
        return Components(backend.xp, **{name: backend.asarray(value) for name, value in self._fields.items()})

    def applied_to(self, components: Components, backend: Backend) -> Components:
        """Put what was given in the place of those parts of a start."""
        return replace(components, **{name: backend.asarray(value) for name, value in self._fields.items()})


def _checked(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = to_host(given).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _from_precisions(precisions: Array, full: bool) -> tuple[Array, Array]:
    """Derive the covariances and their factors. A precision, factored as a covariance is, gives a root of that."""
    roots = precision_factors(np, precisions)
    if roots is not None and full:
        sizes = np.sqrt(np.linalg.diagonal(precisions))
        symmetric = (np.abs(precisions - precisions.mT) <= 1e-5 * sizes[:, :, None] * sizes[:, None, :]).all()
        roots = roots if symmetric else None
    covariances = None if roots is None else roots @ roots.mT if full else roots * roots
    factors = None if covariances is None else precision_factors(np, covariances)
    if factors is None:
        raise ValueError("precisions_init must be symmetric and positive definite.")
    return covariances, factors
