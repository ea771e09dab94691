"""This module places documents in their leading singular vectors, where k-means starts and k is judged.

A document shares few words with any other, so k-means on TF-IDF tends to keep it in whichever cluster it first joins.
In the leading singular vectors, documents are near if their words occur together elsewhere (Deerwester et al., 1990).
"""

import warnings
from typing import Any

import numpy as np

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._text.word_centers import mean_directions

_SAMPLE_ROWS, _ROWS_PER_TOPIC = 30_000, 50
_AXES_PER_TOPIC, _MOST_AXES = 2, 100  # With one axis for each topic some are missed, and with many the noise returns.
_LEAST_LENGTH = 1e-6  # A document that the axes miss is put along the first, which is near the mean of all.


def latent_rows(X: Array, backend: str | None, n_axes: int = _MOST_AXES) -> Array:
    """Project TF-IDF on its leading singular vectors. The result is dense, and no row of it is all zeros."""
    latent = gpuclust.TruncatedSVD(min(n_axes, *X.shape), n_iter=2, backend=backend).fit_transform(X)
    latent[:, 0] += _LEAST_LENGTH * (np.linalg.norm(latent, axis=1) < _LEAST_LENGTH)
    return latent


def latent_start(X: Array, k: int, seed: Any, backend: str | None) -> Array | None:
    """Cluster a sample in its leading singular vectors, and return those clusters' mean TF-IDF, if there are `k`."""
    sample = X[sample_of(X.shape[0], max(_SAMPLE_ROWS, _ROWS_PER_TOPIC * k))]
    latent = latent_rows(sample, backend, min(_AXES_PER_TOPIC * k, _MOST_AXES))
    with warnings.catch_warnings(action="ignore"):  # If there are too few distinct rows, the real fit will say so.
        labels = gpuclust.KMeans(k, metric="cosine", random_state=seed, backend=backend).fit_predict(latent)
    return mean_directions(sample, labels, k) if len(np.unique(labels)) == k else None
