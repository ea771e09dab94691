"""Principal component analysis and the truncated singular value decomposition."""

from gpuclust._exports import publish as _publish
from gpuclust.decomposition._pca import PCA as PCA
from gpuclust.decomposition._truncated_svd import TruncatedSVD as TruncatedSVD

__all__ = _publish(__name__)
