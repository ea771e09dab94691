"""Clustering: k-means, k-medoids, and hierarchical and density-based methods."""

from gpuclust._exports import publish as _publish
from gpuclust.cluster._density.dbscan import DBSCAN as DBSCAN
from gpuclust.cluster._density.hdbscan import HDBSCAN as HDBSCAN
from gpuclust.cluster._hierarchy.estimators import AgglomerativeClustering as AgglomerativeClustering
from gpuclust.cluster._hierarchy.estimators import DivisiveClustering as DivisiveClustering
from gpuclust.cluster._kmeans.kmeans import KMeans as KMeans
from gpuclust.cluster._kmeans.minibatch_kmeans import MiniBatchKMeans as MiniBatchKMeans
from gpuclust.cluster._medoids.kmedoids import KMedoids as KMedoids

__all__ = _publish(__name__)
