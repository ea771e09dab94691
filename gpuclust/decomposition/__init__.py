"""Principal component analysis."""

from gpuclust._exports import publish as _publish
from gpuclust.decomposition._pca import PCA as PCA

__all__ = _publish(__name__)
