"""This module weighs the words of documents by scikit-learn's TF-IDF, with a vocabulary that is plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._text.stop_words import stop_words_for
from gpuclust.segmentation._text.words import can_be_topic, split_words, stem

_MAX_WORDS = 50_000  # Each centre holds a number for every word.


class WordCounts:
    """This holds how often each document has each spelling, as a sparse matrix."""

    def __init__(self, documents: pl.Series) -> None:
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import CountVectorizer

        self.spellings: list[str] = []
        self.matrix = csr_array((len(documents), 0), dtype=np.float32)
        if any(split_words(documents)):  # scikit-learn refuses documents that have no word at all.
            counter = CountVectorizer(analyzer=list, dtype=np.float32)
            self.matrix = csr_array(counter.fit_transform(split_words(documents)))
            self.spellings = counter.get_feature_names_out().tolist()
        self.stems = list(map(stem, self.spellings))

    def of_words(self, words: Sequence[str]) -> Array:
        """Count these words in each document, each together with the other spellings of its stem."""
        from scipy.sparse import csr_array

        places = {stem(word): place for place, word in enumerate(words)}
        columns = np.array([places.get(own, -1) for own in self.stems], np.int32)
        known = np.flatnonzero(columns >= 0).astype(np.int32)
        ones, shape = np.ones(len(known), np.float32), (len(columns), len(words))
        return (self.matrix @ csr_array((ones, (known, columns[known])), shape)).sorted_indices()


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary has a word for each column of the matrix, and the word's inverse document frequency."""

    words: list[str]
    idf: Array

    def matrix(self, counts: WordCounts) -> Array:
        """Weigh each word by its idf times 1 + the log of its count, and scale each row to length 1."""
        from sklearn.feature_extraction.text import TfidfTransformer

        weigher = TfidfTransformer(sublinear_tf=True)
        weigher.idf_ = self.idf
        return weigher.transform(counts.of_words(self.words), copy=False)


def learn_vocabulary(counts: WordCounts, more_stop_words: Sequence[str]) -> tuple[Vocabulary | None, str]:
    """Choose the words that can link documents, and say how. There is no vocabulary if there is no such word."""
    from sklearn.feature_extraction.text import TfidfTransformer

    totals = dict(zip(counts.spellings, counts.matrix.sum(axis=0, dtype=float).tolist(), strict=True))
    stop_words, languages = stop_words_for(totals)
    given = (word for words in split_words(pl.Series(more_stop_words, dtype=pl.String)) for word in words)
    stopped = set(map(stem, (*stop_words, *given)))
    commonest = dict(sorted(zip(counts.stems, counts.spellings, strict=True), key=lambda pair: totals[pair[1]]))
    if not (words := sorted(word for key, word in commonest.items() if key not in stopped and can_be_topic(word))):
        return None, ""
    matrix = counts.of_words(words)
    n_documents = np.bincount(matrix.indices, minlength=len(words))
    n_with_words, n_with_shared = (np.count_nonzero(matrix @ (n_documents >= least)) for least in (1, 2))
    least = 2 if 2 * n_with_shared > n_with_words else 1
    kept = np.sort(np.argsort(-n_documents, kind="stable")[: min(_MAX_WORDS, np.count_nonzero(n_documents >= least))])
    vocabulary = Vocabulary([words[at] for at in kept], TfidfTransformer().fit(matrix[:, kept]).idf_)
    which = "that occur in two rows or more" if least == 2 else "of which most rows share none"
    return vocabulary, f"{len(kept):,} words {which}, without {' and '.join(languages)} stop words"
