"""This module finds the words that tell each segment from the others, and names it after them.

A word is ranked by the log-likelihood ratio of the share of rows that have it, inside the segment against outside
(Dunning, 1993). That is high only if the word is both common in the segment and much rarer elsewhere.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._formatting import format_share, printable
from gpuclust.segmentation._text.documents import Documents
from gpuclust.segmentation._text.words import is_unspaced, plain_text

_WORDS, _WORDS_IN_TRAIT, _WORDS_IN_NAME, _NAME_LENGTH = 10, 5, 3, 60
_PHRASE_ROWS, _PHRASE_LENGTH = 100, 2000  # Phrases are looked for in the first characters of this many rows.
_LEAST_IN_NAME = 0.1  # A word in a name is in at least this many rows for each that has the best word.
_MIXED, _CANDIDATES = 1 / 3, 200


@dataclass(frozen=True)
class Topic:
    """A topic has a segment's distinctive `words`, best first. It has none if its rows share none."""

    words: list[str]
    phrases: list[str]
    """These are the words that are common enough for a name, with those joined that mostly stand side by side."""
    trait: str
    is_telling: bool
    """The best word is more than chance would give, or is in most of the segment's rows and few others."""
    is_mixed: bool = False
    """Under a third of the segment's rows have any of the words in its name."""


def find_topics(documents: Documents, groups: Sequence[Array]) -> list[Topic]:
    """Find the topic of each group of rows. A single group's words are its commonest."""
    matrix, words = documents.matrix, documents.model.vocabulary.words
    n_rows, totals = sum(map(len, groups)), np.bincount(matrix[np.concatenate(groups)].indices, minlength=len(words))
    chance = 2 * math.log(20 * len(words) * len(groups))  # By chance, any ratio passes this in under 1 run of 20.
    topics = []
    for own in groups:
        places, inside = np.unique(matrix[own].indices, return_counts=True)
        outside, n_others = totals[places] - inside, n_rows - len(own)
        scores = _log_likelihood_ratio(inside, len(own), outside, n_others) if n_others else inside
        scores = np.where(inside >= min(2, len(own)), scores, 0)
        best = np.argsort(-scores, kind="stable")[: min(_WORDS, np.count_nonzero(scores > 0))]
        found = [words[place] for place in places[best]]
        shares = [
            format_share(inside[at] / len(own))
            + (f" against {format_share(outside[at] / n_others)}{' elsewhere' * (rank == 0)}" if n_others else "")
            for rank, at in enumerate(best[:_WORDS_IN_TRAIT])
        ]
        trait = "mentions " + ", ".join(f"{word} ({share})" for word, share in zip(found, shares, strict=False))
        sample = documents.texts.gather(own[:: len(own) // _PHRASE_ROWS + 1]).str.head(_PHRASE_LENGTH)
        common = [at for at in best if inside[at] >= _LEAST_IN_NAME * inside[best[0]]]
        phrases = _join_phrases([words[place] for place in places[common]], plain_text(sample).to_list())
        n_named = np.count_nonzero(np.diff(matrix[own][:, places[common[:_WORDS_IN_NAME]]].indptr))
        lead = inside[best[:1]] / len(own) - outside[best[:1]] / max(n_others, 1)
        is_telling = bool(scores.max(initial=0) > chance or (lead >= 0.5).any())
        topics.append(Topic(found, phrases, trait if found else "", is_telling, bool(n_named < _MIXED * len(own))))
    return topics


def _log_likelihood_ratio(inside: Array, n_inside: int, outside: Array, n_outside: int) -> Array:
    """Compute G² for each word's table of two by two counts, or 0 if the word is no commoner inside."""
    from scipy.special import xlogy

    def log_likelihood(hits: Array, n: int) -> Array:
        return xlogy(hits, hits / n) + xlogy(n - hits, 1 - hits / n)

    apart = log_likelihood(inside, n_inside) + log_likelihood(outside, n_outside)
    ratios = 2 * (apart - log_likelihood(inside + outside, n_inside + n_outside))
    return np.where(inside * n_outside > outside * n_inside, ratios, 0)


def _join_phrases(words: list[str], texts: list[str]) -> list[str]:
    """Join two words, in the place of the better, if they stand together in most of the texts that have either."""

    def having(phrase: str, among: Iterable[int]) -> set[int]:
        pattern = re.compile(r"(?<![^\W_])" * (not is_unspaced(phrase)) + re.escape(phrase))
        return {at for at in among if phrase in texts[at] and pattern.search(texts[at])}

    rows, phrases = {word: having(word, range(len(texts))) for word in words}, list(words)
    while True:
        for first, second in permutations(phrases, 2):
            least = max(len(rows[first] | rows[second]), 2) / 2
            if len(both := rows[first] & rows[second]) <= least:
                continue
            forms = {form: having(form, both) for form in _side_by_side(first, second)}
            if len(together := set[int]().union(*forms.values())) > least:
                better, worse = sorted(map(phrases.index, (first, second)))
                phrases[better] = max(forms, key=lambda form: len(forms[form]))
                rows[phrases[better]] = together
                del phrases[worse]
                break
        else:
            return [phrase for at, phrase in enumerate(phrases) if not any(_overlap(phrase, x) for x in phrases[:at])]


def _overlap(first: str, second: str) -> bool:
    """Tell whether, in a script without spaces, one of two words may only be a piece of the other or of its context."""
    if not (is_unspaced(first) and is_unspaced(second)):
        return False
    ends = (a.endswith(b[:n]) for a, b in permutations((first, second)) for n in range(1, len(b)))
    return first in second or second in first or any(ends)


def _side_by_side(first: str, second: str) -> list[str]:
    """List the ways to write one word after another. In a script without spaces, pairs of letters may overlap."""
    if not (is_unspaced(first) and is_unspaced(second)):
        return [first + mark + second for mark in " -./"]
    return [first + second[max(n for n in range(len(second)) if first.endswith(second[:n])) :]]


def name_topics(topics: list[Topic], fallbacks: list[str]) -> list[str]:
    """Name each topic by about three words, or by more if another has the same, or else by its fallback."""

    def name(topic: Topic, n_words: int) -> str:
        lengths = np.cumsum([phrase.count(" ") + 1 for phrase in topic.phrases])
        listed = ", ".join(topic.phrases[: int(lengths.searchsorted(n_words)) + 1])
        return f"Mixed: {listed}" if listed and topic.is_mixed else listed

    def key(text: str) -> frozenset[str]:
        return frozenset(text.casefold().split(", "))

    names = [name(topic, _WORDS_IN_NAME) or own for topic, own in zip(topics, fallbacks, strict=True)]
    uses = Counter(map(key, names))
    longer = (name(topic, _WORDS_IN_NAME + 2) for topic in topics)
    names = [more if more and uses[key(own)] > 1 else own for own, more in zip(names, longer, strict=True)]
    names = [printable(own[:1].upper() + own[1:], _NAME_LENGTH) for own in names]
    uses = Counter(map(key, names))
    return [f"{own} ({at})" if uses[key(own)] > 1 else own for at, own in enumerate(names)]


def varied_rows(documents: Documents, ranked: Array, count: int) -> list[int]:
    """Choose the first `count` of the ranked rows that differ in their text, and if possible in most of their words."""
    matrix, texts = documents.matrix, documents.texts.gather(ranked)
    is_first = (texts.is_first_distinct() & (texts != "")).to_numpy()
    chosen: dict[int, set[int]] = {}
    for row in (candidates := ranked[is_first][:_CANDIDATES].tolist()):
        words = set(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist())
        if len(chosen) < count and all(2 * len(words & other) <= len(words | other) for other in chosen.values()):
            chosen[row] = words
    return list(dict.fromkeys([*chosen, *candidates]))[:count] or list(ranked[:count].tolist())
