"""This module reads a table's columns of text as documents, and defines what a model keeps to read more."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._formatting import printable
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._tables.numbers import MISSING
from gpuclust.segmentation._tables.table import Table
from gpuclust.segmentation._text.vocabulary import Vocabulary, WordCounts, learn_vocabulary
from gpuclust.segmentation._text.words import can_be_topic, split_words

_EXCERPT_LENGTH, _SAMPLE_ROWS, _SAMPLE_LENGTH = 200, 200, 1000
PROSE_WORDS = 3
"""Cells with this many words on average are prose, and shorter ones are more likely names."""


@dataclass(frozen=True)
class TextModel:
    """A text model says which `columns` hold a row's document, and how its words are weighed."""

    columns: list[str]
    vocabulary: Vocabulary
    missing: Sequence[str] = ()
    lines: bool = False
    """The first file had a document on each line, and so a new .txt file is read in that way."""
    centers: Array = None
    """If vectors were clustered, this is each segment's mean TF-IDF, by which a text that has no vector is placed."""
    agreement: float | None = None
    """This share of held-out rows got the same segment from their words as from their vectors."""

    def read(self, table: Table) -> Documents:
        """Read the documents of another table."""
        texts = _join(table, self.columns, [*self.missing, *table.options.missing])
        return Documents(texts, self.vocabulary.matrix(WordCounts(texts)), self)


@dataclass(frozen=True)
class Documents:
    """These are the rows' texts, their sparse TF-IDF matrix, and the model that gave it."""

    texts: pl.Series
    matrix: Array
    model: TextModel

    def has_words(self) -> Array:
        """Tell for each row whether it has a word of the vocabulary."""
        return np.diff(self.matrix.indptr) > 0

    def excerpt(self, row: int) -> str:
        """Return the start of a row's text, on one line."""
        return printable(" ".join(self.texts[row].lstrip()[: 10 * _EXCERPT_LENGTH].split()), _EXCERPT_LENGTH)


def learn_documents(table: Table, columns: list[str], stop_words: Sequence[str]) -> tuple[Documents | None, str]:
    """Read the `columns` as documents and learn their vocabulary, which is described. There may be no words."""
    counts = WordCounts(texts := _join(table, columns, table.options.missing))
    vocabulary, description = learn_vocabulary(counts, stop_words)
    if vocabulary is None:
        return None, description
    model = TextModel(columns, vocabulary, list(table.options.missing), table.options.lines)
    return Documents(texts, vocabulary.matrix(counts), model), description


def _join(table: Table, columns: list[str], missing: Sequence[str]) -> pl.Series:
    """Join each row's cells in these columns. A cell that only says "N/A" or the like is empty."""
    gaps, cell = [*MISSING, *(word.strip().lower() for word in missing)], pl.all()
    cells = pl.DataFrame({str(at): table.text(table.require(name)) for at, name in enumerate(columns)})
    present = pl.when(~cell.str.strip_chars().str.to_lowercase().is_in(gaps)).then(cell)
    return cells.select(pl.concat_str(present, separator="\n", ignore_nulls=True)).to_series()


def wordiest_column(table: Table, among: Sequence[str], least: float) -> str | None:
    """Name the column whose filled cells have the most words on average, if that is at least `least`."""
    rows, means = np.arange(table.n_rows)[sample_of(table.n_rows, _SAMPLE_ROWS)], {}
    for name in among:
        if table.holds_text(at := table.names.index(name)):
            sample = table.cells[at].gather(rows).cast(pl.String).drop_nulls().str.head(_SAMPLE_LENGTH)
            counts = [sum(map(_is_written_word, words)) for words in split_words(sample.filter(sample != ""))]
            means[name] = sum(counts) / max(len(counts), 1)
    return max((name for name in means if means[name] >= least), key=means.__getitem__, default=None)


def _is_written_word(word: str) -> bool:
    return can_be_topic(word) and not re.search(r"\d", word)  # The parts of an ID have digits.
