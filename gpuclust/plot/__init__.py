"""Pictures of sweeps and clusterings. They need Matplotlib (the `plot` extra), take `ax=`, and return the axes.

>>> import numpy as np
>>> from gpuclust import KMeans, plot
>>> X = np.random.default_rng(0).normal(size=(200, 5))
>>> model = KMeans(3, random_state=0).fit(X)
>>> plot.clusters(X, model.labels_, model.cluster_centers_).get_xlabel()[:3]
'PC1'
"""

from gpuclust._exports import publish as _publish
from gpuclust.plot._clusters import clusters as clusters
from gpuclust.plot._clusters import mixture as mixture
from gpuclust.plot._clusters import silhouette as silhouette
from gpuclust.plot._curves import accuracy as accuracy
from gpuclust.plot._curves import criteria as criteria
from gpuclust.plot._curves import elbow as elbow
from gpuclust.plot._curves import scree as scree
from gpuclust.plot._dendrogram import dendrogram as dendrogram
from gpuclust.plot._density import condensed_tree as condensed_tree
from gpuclust.plot._density import neighbor_distances as neighbor_distances

__all__ = _publish(__name__)
