"""Exact nearest-neighbour search, classification and regression."""

from gpuclust._exports import publish as _publish
from gpuclust.neighbors._knn import KNeighborsClassifier as KNeighborsClassifier
from gpuclust.neighbors._knn import KNeighborsRegressor as KNeighborsRegressor
from gpuclust.neighbors._nearest_neighbors import NearestNeighbors as NearestNeighbors

__all__ = _publish(__name__)
