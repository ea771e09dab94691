"""This module gives each segment its name and traits, from the words of its text and from the table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._formatting import printable
from gpuclust.segmentation._models import NOISE
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._text.documents import Documents
from gpuclust.segmentation._text.topics import Topic, find_topics, name_topics
from gpuclust.segmentation._traits import MAX_TRAITS, name_segments, notable_traits

_EXAMPLE_IN_NAME = 24
Described = tuple[list[Column], Sequence[Array], dict[str, list[float]]]
"""These are the columns that describe, each segment's places in them, and the medians of the numbers."""


@dataclass(frozen=True)
class Wording:
    """This is what is said about a segment in words."""

    name: str
    traits: list[str]
    words: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)


def word_segments(
    rows: Rows, members: dict[int, Array], typical: list[list[int]], described: Described
) -> list[Wording]:
    """Name and explain the segments that have these `members` and `typical` rows. Noise comes last."""
    if rows.documents and not rows.preparation:
        wordings = [Wording("", traits) for traits in notable_traits(*described)]
    else:
        wordings = list(map(Wording, *name_segments(*described, list(members))))
    groups = [own for number, own in members.items() if number != NOISE]
    if rows.documents:
        wordings[: len(groups)] = _with_topics(rows.documents, rows.are_documents, groups, typical, wordings)
    if NOISE in members:
        name, reason = _name_noise(rows, members[NOISE])
        wordings[-1] = Wording(name, [reason, *wordings[-1].traits])
    return wordings


def _with_topics(
    documents: Documents, were_clustered: bool, groups: list[Array], typical: list[list[int]], wordings: list[Wording]
) -> list[Wording]:
    """Put each segment's words first. If the text was not clustered, they count only where they are telling."""
    topics = find_topics(documents, groups)
    if not were_clustered:  # Rows can then be alike in meaning without sharing a word.
        topics = [replace(each, is_mixed=False) if each.is_telling else Topic([], [], "", False) for each in topics]
    examples = [list(map(documents.excerpt, own)) for own in typical]
    fallbacks = [
        wordings[at].name or ", ".join(printable(text, _EXAMPLE_IN_NAME) for text in examples[at]) or f"Segment {at}"
        for at in range(len(groups))
    ]
    found = []
    for name, topic, own, wording in zip(name_topics(topics, fallbacks), topics, examples, wordings, strict=False):
        traits = [*filter(None, [topic.trait]), *wording.traits][:MAX_TRAITS] or ["no word sets it apart"]
        found.append(replace(wording, name=name, traits=traits, words=topic.words, examples=own))
    return found


def _name_noise(rows: Rows, own: Array) -> tuple[str, str]:
    """Name the rows that are in no segment, and say why they are not."""
    if rows.usable is None or rows.usable[own].any():
        return "Noise", "too far from other rows to belong to a segment"
    if rows.are_documents:
        return "No known words", "empty, or has only stop words and words that no other row has"
    return "No vector", "the vector is missing" + ", or is all zeros" * (rows.metric == "cosine")
