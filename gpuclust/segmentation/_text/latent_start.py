"""This module finds the centres from which k-means starts on documents.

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


def latent_start(X: Array, k: int, seed: Any, backend: str | None) -> Array | None:
    """Cluster a sample in its leading singular vectors, and return those clusters' mean TF-IDF, if there are `k`."""
    sample = X[sample_of(X.shape[0], max(_SAMPLE_ROWS, _ROWS_PER_TOPIC * k))]
    if k == 1 or (n_axes := min(_AXES_PER_TOPIC * k, _MOST_AXES)) >= min(sample.shape):
        return None
    latent = gpuclust.TruncatedSVD(n_axes, n_iter=2, backend=backend).fit_transform(sample)
    rows = np.flatnonzero(latent.any(axis=1))
    if len(rows) < k:
        return None
    with warnings.catch_warnings(action="ignore"):  # If there are too few distinct rows, the real fit will say so.
        labels = gpuclust.KMeans(k, metric="cosine", random_state=seed, backend=backend).fit_predict(latent[rows])
    return mean_directions(sample[rows], labels, k) if len(np.unique(labels)) == k else None
