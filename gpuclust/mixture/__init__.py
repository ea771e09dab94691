"""Gaussian mixture models."""

from gpuclust._exports import publish as _publish
from gpuclust.mixture._gaussian_mixture import GaussianMixture as GaussianMixture

__all__ = _publish(__name__)
