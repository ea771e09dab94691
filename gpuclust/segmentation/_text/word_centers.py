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
    agreement = None
    if len(tested) >= _LEAST_HELD_OUT:
        found = nearest_by_words(documents.matrix[tested], _centers(documents.matrix, learnt, segments, k))
        agreement = float(np.mean(found == segments[tested]))
    return replace(documents.model, centers=_centers(documents.matrix, rows, segments, k), agreement=agreement)


def _centers(matrix: Array, rows: Array, segments: Array, k: int) -> Array:
    """Sum these rows by segment, and scale each sum to length 1."""
    from scipy.sparse import csr_array

    sums = (csr_array((np.ones(len(rows)), (segments[rows], rows)), (k, len(segments))) @ matrix).toarray()
    return (sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)).astype(np.float32)


def nearest_by_words(matrix: Array, centers: Array) -> Array:
    """Find the centre that has the greatest cosine with each row of a TF-IDF matrix."""
    by_word, parts = np.ascontiguousarray(centers.T), spans(matrix.shape[0], 2**22 // len(centers) + 1)
    return np.concatenate([(matrix[part] @ by_word).argmax(axis=1) for part in parts]).astype(np.int32)
