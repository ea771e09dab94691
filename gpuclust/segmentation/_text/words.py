"""This module splits documents into words.

A saved model holds words that were split and stemmed by these rules, so a change to them changes its predictions.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from gpuclust.segmentation._optional import pl

# These patterns are for Polars, whose regular expressions know Unicode's scripts and combining marks.
_UNSPACED = r"\p{Han}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_KATAKANA = r"\p{Katakana}ー"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}{_KATAKANA}\p{{Hiragana}}]]"  # Hiragana mostly spells grammar.
_WORD = rf"[[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+|[{_KATAKANA}]+|{_LETTER}+(?:\+\+|#\B)?"
_ADDRESS, _TAG = r"(?:https?://|www\.)[!-~]+", r"</?[a-z][a-z0-9]*(?:\s+[a-z-]+=[^<>]*)?\s*/?>"
_NOT_WORDS = rf"{_ADDRESS}|{_TAG}|&#?[a-z0-9]+;|[a-z]+n['\u2019]t"
# These are a terminal's colours, the soft hyphen, the dot that Turkish İ leaves in lower case, and an emoji's style.
_INVISIBLE = r"\x1b\[[0-9;]*m|[\u00ad\u0307\ufe0e\ufe0f]"

_UNSPACED_START = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3400-\u9fff\U00020000-\U0003ffff]")
_PLURAL = re.compile(r"(?<=\w\w)(?:(ies?)|(?:(?<=ss|ch|sh)|(?<=x))es?|(?<=\w\w[^su])s)$")
_BATCH_ROWS, _LONGEST_WORD = 2000, 40


def plain_text(documents: pl.Series) -> pl.Series:
    """Put documents in lower case and one Unicode form, without web addresses, HTML tags and words such as "don't"."""
    lower = documents.str.normalize("NFKC").str.to_lowercase()
    return lower.str.replace_all(_INVISIBLE, "").str.replace_all(_NOT_WORDS, " ")


def split_words(documents: pl.Series) -> Iterator[list[str]]:
    """Yield each document's words. In a script that has no spaces, each pair of neighbouring letters is a word."""
    for start in range(0, len(documents), _BATCH_ROWS):
        batch = plain_text(documents.slice(start, _BATCH_ROWS))
        runs, lacks_spaces = batch.str.extract_all(_WORD).to_list(), batch.str.contains(f"[{_UNSPACED}]")
        for words, needs_pairs in zip(runs, lacks_spaces, strict=True):
            yield [word for run in words for word in _pairs_of_letters(run)] if needs_pairs else words


def is_unspaced(word: str) -> bool:
    """Tell whether a word is in a script that puts no spaces between words, such as Chinese or Thai."""
    return bool(_UNSPACED_START.match(word))


def _pairs_of_letters(run: str) -> list[str]:
    if not is_unspaced(run):
        return [run]
    starts = [0, *(at for at in range(1, len(run)) if unicodedata.category(run[at])[0] != "M"), len(run)]
    return [first + second for first, second in pairwise(run[a:b] for a, b in pairwise(starts))] or [run]


def can_be_topic(word: str) -> bool:
    """Tell whether a word is more than a number, a single letter or a long code."""
    return (1 < len(word) <= _LONGEST_WORD or is_unspaced(word)) and any(map(str.isalpha, word))


def stem(word: str) -> str:
    """Give a word and its plural in "s" one key, such as "library" for "libraries" and "cach" for "cache"."""
    return _PLURAL.sub(lambda ending: "y" if ending[1] else "", word) if word[-1] in "es" else word
