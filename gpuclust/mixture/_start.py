"""Where a mixture starts: seeding, and the parameters that a user may give."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import Components, precision_factors
from gpuclust.cluster._kmeans.kmeans_auto import kmeans_auto
from gpuclust.cluster._kmeans.lloyd import Stopping, no_progress
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus, random_rows, spread_out
from gpuclust.mixture._covariances import CovarianceType


def _kmeans(data: Source, n_components: int, draws: Draws) -> Array:
    return kmeans_auto(data, n_components, spread_out, Stopping(300, 1e-4), False, draws, no_progress).at.centers


SEEDINGS = {"kmeans": _kmeans, "k-means++": kmeans_plus_plus, "random": random_rows, "random_from_data": random_rows}


class GivenStart:
    """Any of a start's weights, means and precisions, checked."""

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
        """The start, if all of it is given."""
        if len(self._fields) < 4:
            return None
        return Components(backend.xp, **{name: backend.asarray(value) for name, value in self._fields.items()})

    def applied_to(self, components: Components, backend: Backend) -> Components:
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
    """Covariances and factors. The factor of a precision, treated as a covariance, squares to the covariance."""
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
