"""This module places a text that has no vector among segments of vectors, by the words of each segment's rows."""

from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust.segmentation._text.documents import Documents, TextModel

_HELD_OUT_SHARE, _HELD_OUT_ROWS, _LEAST_HELD_OUT = 0.2, 2000, 20


def with_word_centers(documents: Documents, segments: Array, k: int) -> TextModel:
    """Add each segment's mean TF-IDF to the documents' model, and test such means on rows that they leave out."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(documents.has_words() & (segments >= 0)))
    tested, learnt = np.split(rows, [min(int(_HELD_OUT_SHARE * len(rows)), _HELD_OUT_ROWS)])
    X, agreement = documents.matrix, None
    if len(tested) >= _LEAST_HELD_OUT:
        found = nearest_by_words(X[tested], mean_directions(X[learnt], segments[learnt], k))
        agreement = float(np.mean(found == segments[tested]))
    return replace(documents.model, centers=mean_directions(X[rows], segments[rows], k), agreement=agreement)


def mean_directions(X: Array, labels: Array, k: int) -> Array:
    """Sum the rows of a sparse matrix by label, and scale each sum to length 1."""
    from scipy.sparse import csr_array

    sums = (csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (k, len(labels))) @ X).toarray()
    return (sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)).astype(np.float32)


def nearest_by_words(matrix: Array, centers: Array) -> Array:
    """Find the centre that has the greatest cosine with each row of a TF-IDF matrix."""
    by_word, parts = np.ascontiguousarray(centers.T), spans(matrix.shape[0], 2**22 // len(centers) + 1)
    return np.concatenate([(matrix[part] @ by_word).argmax(axis=1) for part in parts]).astype(np.int32)
