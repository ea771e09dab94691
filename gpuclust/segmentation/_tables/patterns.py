"""This module turns categories into numbers: the patterns that several of them share.

The patterns are the axes of a multiple correspondence analysis. Each column is coded as uncorrelated contrasts of
variance 1, so an axis that no two columns share has an eigenvalue of 1. A pattern gets the variance by which its
eigenvalue exceeds what chance would give. A category that is unrelated to the others therefore counts for nothing,
where one-hot columns would cut the rows along its levels. They are found on a sample, and then each cell
takes one look-up.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag, null_space

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._tables.columns import Column

REPEATS = 0.95
"""Two columns state one fact if their squared correlation is at least this."""
MAX_LEVELS = 3000
"""The patterns are found among this many levels at most, since the time grows with the cube of their number."""
_SAMPLE_ROWS, _SAMPLE_CELLS, _MAX_PATTERNS = 20_000, 2**24, 64
_RARE_SHARE, _RARE_COUNT = 0.01, 5  # A few rows that share two rare levels would make a pattern of their own.


def find_patterns(columns: Sequence[Column]) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the scores of each column that takes part, by level and pattern, and name what other columns repeat."""
    widths = [len(column.levels or ()) for column in columns]
    rows = sample_of(len(columns[0].values), min(_SAMPLE_ROWS, _SAMPLE_CELLS // sum(widths)))
    marks = [column.values[rows, None] == np.arange(width) for column, width in zip(columns, widths, strict=True)]
    one_hot = np.hstack(marks, dtype=np.float32)
    together = (one_hot.T @ one_hot).astype(float) / len(one_hot)  # These counts are exact in float32.
    spans = [slice(stop - width, stop) for stop, width in zip(np.cumsum(widths), widths, strict=True)]
    least_share = max(_RARE_SHARE, _RARE_COUNT / len(one_hot))
    contrasts = [_contrasts(together.diagonal()[span], least_share) for span in spans]
    repeated = _drop_repeats(contrasts, together, spans)
    coding = block_diag(*contrasts)
    eigenvalues, axes = np.linalg.eigh(coding.T @ together @ coding)
    chance = (1 + (len(eigenvalues) / len(one_hot)) ** 0.5) ** 2  # This is the edge of Marchenko and Pastur's law.
    kept = np.flatnonzero(eigenvalues > chance)[::-1][:_MAX_PATTERNS]
    scores = coding @ axes[:, kept] * np.sqrt(1 - chance / eigenvalues[kept])
    if len(kept):
        scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(len(kept))])
    variances = together.diagonal() * (scores**2).sum(axis=1)
    # A column that adds under a hundredth of a number's variance is not worth asking new tables for.
    taking_part = {c.name: scores[s] for c, s in zip(columns, spans, strict=True) if variances[s].sum() > 0.01}
    return taking_part, {columns[at].name: columns[other].name for at, other in repeated.items()}


def _contrasts(shares: Array, least_share: float) -> Array:
    """Code the levels as uncorrelated columns of mean 0 and variance 1. Rare levels get 0, as missing values do."""
    roots = np.sqrt(shares[is_common := shares >= least_share])
    contrasts = np.zeros((len(shares), max(len(roots) - 1, 0)))
    if contrasts.size:
        contrasts[is_common] = null_space(roots[None]) / roots[:, None]
    return contrasts


def _drop_repeats(contrasts: list[Array], together: Array, spans: list[slice]) -> dict[int, int]:
    """Remove from each column's contrasts those that an earlier column has, as "no internet" recurs in six columns.

    Return, for each column that has none left, the column that it repeats.
    """
    coding, repeated = block_diag(*contrasts), {}
    correlations = coding.T @ together @ coding
    owners = np.repeat(np.arange(len(spans)), [each.shape[1] for each in contrasts])
    for at in range(len(spans)):
        block = correlations[owners == at]
        remaining = np.eye(len(block))
        shared = np.bincount(owners, (block**2).sum(axis=0), minlength=len(spans))
        for other in np.flatnonzero(shared[:at] >= REPEATS):
            directions, canonical, _ = np.linalg.svd(remaining.T @ block[:, owners == other])
            remaining = remaining @ directions[:, np.count_nonzero(canonical**2 >= REPEATS) :]
            if not remaining.size:
                repeated[at] = int(other)
                break
        contrasts[at] = contrasts[at] @ remaining
    return repeated
