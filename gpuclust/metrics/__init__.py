"""Distances between rows, and scores of a clustering."""

from gpuclust._exports import publish as _publish
from gpuclust.metrics._pairwise import pairwise_distances as pairwise_distances
from gpuclust.metrics._scores import calinski_harabasz_score as calinski_harabasz_score
from gpuclust.metrics._scores import davies_bouldin_score as davies_bouldin_score
from gpuclust.metrics._scores import silhouette_samples as silhouette_samples
from gpuclust.metrics._scores import silhouette_score as silhouette_score

__all__ = _publish(__name__)
