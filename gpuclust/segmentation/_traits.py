"""This module chooses the few traits that tell each segment from the others, and names it after them.

A column separates two segments by the largest difference in the share of their rows that one test passes: a threshold
for numbers, or some levels for categories. Traits are chosen greedily. Each is the one that best separates the segment
from the rivals that earlier traits left near it. One that is correlated with an earlier trait is passed over, unless it
tells the segment from some other that the earlier one does not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._formatting import format_alike, format_share, printable
from gpuclust.segmentation._models import NOISE
from gpuclust.segmentation._tables.columns import Column, yes_and_no

MAX_TRAITS, _MAX_LEVELS, _RIVALS = 4, 3, 8
_SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_ROWS, _BINS = 20_000, 2**22, 50, 24
_NOTABLE = 0.25  # A further trait must separate the segment from some rival by this share of the rows.
_REDUNDANT = 0.7  # With this correlation, two traits share half of their variance.
_OTHER_ROWS = 2**21  # Over all the segments, about this many other rows give the figures that they are compared with.
_NAME_LENGTH, _WORD_LENGTH = 48, 26


@dataclass(frozen=True)
class _Trait:
    phrase: str
    """These few words can stand in a name."""
    sentence: str
    figure: str = ""
    """These words also give the figure, for a segment that no other phrase names."""
    order: int = 0
    """Traits come in this order in a name: -1 if one all but defines the segment, and 1 if it is middling."""


class _Sample:
    """This holds some rows of each segment, with codes for each category's level and each number's quantile."""

    def __init__(self, columns: list[Column], groups: Sequence[Array]) -> None:
        total, budget = sum(map(len, groups)), min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
        rng, counts = np.random.default_rng(0), [max(_LEAST_ROWS, len(own) * budget // total) for own in groups]
        pairs = zip(groups, counts, strict=True)
        picked = [own if len(own) <= count else rng.choice(own, count, replace=False) for own, count in pairs]
        rows, owners = np.concatenate(picked), np.repeat(np.arange(len(groups)), list(map(len, picked)))
        self.counts = np.array(list(map(len, groups)))
        self.sizes = self.counts / total
        self.values = [column.values[rows] for column in columns]
        self.codes = [own if own.dtype.kind == "i" else _bins(own) for own in self.values]
        self.shares = []
        """For each column, the share of each segment's rows in each bin or level."""
        for column, codes in zip(columns, self.codes, strict=True):
            width = (_BINS if column.levels is None else len(column.levels)) + 1
            table = np.bincount(owners * width + codes + 1, minlength=len(groups) * width).reshape(-1, width)
            counted = table[:, 1:] if column.levels is None else table
            self.shares.append(table[:, 1:] / np.maximum(counted.sum(axis=1, keepdims=True), 1))

    def feature(self, place: int, levels: Array) -> Array:
        """Return a trait as rows of length 1, whose products are correlations: its ranks and values, or its levels."""
        if levels is None:
            values = self.values[place] / (np.fmax.reduce(np.abs(self.values[place])) or 1)
            forms = np.ma.masked_invalid([np.where(np.isnan(values), np.nan, self.codes[place]), values])
        else:
            forms = np.ma.array([np.isin(self.codes[place], levels)], float)
        centred = (forms - forms.mean(axis=1, keepdims=True)).filled(0)
        return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)


def _bins(values: Array) -> Array:
    """Number the quantile of each value, from the middle rank of its ties. A missing value gets -1."""
    ranked = np.sort(values[~np.isnan(values)])
    ranks = ranked.searchsorted(values, "left") + ranked.searchsorted(values, "right")
    return np.where(np.isnan(values), -1, ranks * _BINS // (2 * len(ranked) + 1))


def name_segments(
    columns: list[Column], groups: Sequence[Array], medians: dict[str, list[float]], numbers: list[int]
) -> tuple[list[str], list[list[str]]]:
    """Return a distinct name and some traits for the segments with these `numbers`, whose rows are the `groups`."""
    if len(numbers) == 1:
        return ["All rows"], [["all the rows are in this one segment"]]
    chosen = _find_traits(columns, groups, medians, only_notable=False)
    sentences = [[trait.sentence for trait in traits] for traits in chosen]
    if numbers[-1] == NOISE:
        return [*_distinct_names(chosen[:-1]), "Noise"], sentences
    return _distinct_names(chosen), sentences


def notable_traits(columns: list[Column], groups: Sequence[Array], medians: dict[str, list[float]]) -> list[list[str]]:
    """Return the traits that stand out, if any, for segments that have their names from elsewhere."""
    if len(groups) == 1 or not columns:
        return [[] for _ in groups]
    return [[trait.sentence for trait in own] for own in _find_traits(columns, groups, medians, only_notable=True)]


def _find_traits(
    columns: list[Column], groups: Sequence[Array], medians: dict[str, list[float]], only_notable: bool
) -> list[list[_Trait]]:
    sample, chosen = _Sample(columns, groups), []
    for at, own in enumerate(groups):
        step = (sample.counts.sum() - len(own)) * len(groups) // _OTHER_ROWS + 1
        traits, others = [], np.concatenate([rows[::step] for other, rows in enumerate(groups) if other != at])
        for place, levels in _choose(columns, sample, at, only_notable):
            column = columns[place]
            if column.levels is None:
                direction = _direction(sample.shares[place], sample.sizes, at)
                traits.append(_number_trait(column, own, others, medians[column.name], at, direction))
            else:
                traits.append(_category_trait(column, levels, own, others))
        chosen.append(traits)
    return chosen


def _choose(columns: list[Column], sample: _Sample, at: int, only_notable: bool) -> list[tuple[int, Array]]:
    """Choose the places of a segment's columns, each with the levels that it is known by if it is a category."""
    levels, gaps = [], []
    for column, shares in zip(columns, sample.shares, strict=True):
        levels.append(None if column.levels is None else _typical_levels(shares, sample.sizes, at))
        if column.levels is None:
            gaps.append(np.abs(np.cumsum(shares[at] - shares, axis=1)).max(axis=1) * shares[at].any())
        else:
            gaps.append(np.maximum((shares[at] - shares)[:, levels[-1]].sum(axis=1), 0))
    others = np.delete(np.arange(len(sample.sizes)), at)
    separation = np.array(gaps)[:, others]
    nearest = np.argsort(separation.max(axis=0), kind="stable")[:_RIVALS]
    # The first trait sets the segment apart from all the other rows, and later ones from its nearest rivals.
    weights, unexplained = sample.sizes[others], np.isin(np.arange(len(others)), nearest).astype(float)
    least = max(_NOTABLE / 2, 1.63 / sample.counts[at] ** 0.5)  # This is the Kolmogorov-Smirnov bound at 1%.
    chosen: list[int] = []
    features: list[Array] = []
    overall = separation @ sample.sizes[others] / sample.sizes[others].sum()
    is_notable = (separation[:, nearest].max(axis=1) >= _NOTABLE) & (overall >= least)
    is_open = overall >= max(least, _NOTABLE) if only_notable else np.ones(len(columns), bool)
    while is_open.any() and len(chosen) < MAX_TRAITS:
        place = int(np.where(is_open, separation @ weights, -1).argmax())
        is_open[place], feature = False, sample.feature(place, levels[place])
        alike = [own for own, its in zip(chosen, features, strict=True) if np.abs(feature @ its.T).max() >= _REDUNDANT]
        if alike and (separation[place] - separation[alike].max(axis=0)).max() < _NOTABLE:
            continue
        chosen.append(place)
        features.append(feature)
        weights = unexplained = unexplained * (1.05 - separation[place])
        is_open &= is_notable
    return [(place, levels[place]) for place in chosen]


def _typical_levels(shares: Array, sizes: Array, at: int) -> Array:
    """Find the few levels that a segment has most in excess of all the rows."""
    excess = shares[at] - sizes @ shares
    best = np.argsort(-excess, kind="stable")[: min(_MAX_LEVELS, max(1, len(excess) - 1))]
    return best[: max(1, np.count_nonzero(excess[best] > excess[best[0]] / 2))]


def _direction(shares: Array, sizes: Array, at: int) -> str:
    """Say where a segment's numbers lie among those of the other segments."""
    ranks = np.where(shares.any(axis=1), shares @ np.arange(_BINS), np.nan)
    lead = np.nan_to_num(ranks[at] - ranks)
    balance, is_apart = sizes @ lead / max(sizes @ np.abs(lead), 1e-9), np.abs(lead).max() > _BINS * _NOTABLE / 4
    if abs(balance) < 0.5 or not is_apart:
        return "mid"
    is_extreme = len(sizes) > 2 and np.count_nonzero(lead * np.sign(balance) > 1) == len(sizes) - 1
    return ("high" if balance > 0 else "low") + "est" * bool(is_extreme)


def _number_trait(column: Column, own: Array, others: Array, medians: list[float], at: int, direction: str) -> _Trait:
    """Word a trait with figures that bear it out: the medians, or else the means, or else the segment's middle half."""
    inside, outside = (values[~np.isnan(values)] for values in (column.values[own], column.values[others]))
    word, name = _column_word(column), _prefix(column) + column.name
    if not len(inside):
        return _Trait(f"no {word}", f"{name} is missing")
    figure = f"{word} about {format_alike(medians)[at]}"
    if direction != "mid" and len(outside):
        sign, usual = 1 if direction.startswith("high") else -1, 2 * float(np.median(outside / 2))
        means = [float(np.sum(values / len(values))) for values in (inside, outside)]
        for kind, pair, like in (("", [medians[at], usual], medians), ("mean ", means, means)):
            mine, theirs = format_alike(like, pair)[-2:]
            if mine != theirs and sign * (pair[0] - pair[1]) > 0:
                sentence = f"{direction} {name} ({kind}{mine} against {theirs} elsewhere)"
                return _Trait(f"{direction} {word}", sentence, figure)
    low, high = format_alike(np.quantile(inside, [0.25, 0.75], method="nearest").tolist())
    spread = f"mostly {low}" if low == high else f"half lie from {low} to {high}"
    return _Trait(f"mid {word}", f"mid {name} ({spread})", figure, order=1)


def _category_trait(column: Column, levels: Array, own: Array, others: Array) -> _Trait:
    share, usual = (float(np.isin(column.values[rows], levels).mean()) for rows in (own, others))
    names, word = [(column.levels or [])[level] for level in levels], _column_word(column)
    listed = " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    figures = format_share(share) + f" against {format_share(usual)} elsewhere" * (
        format_share(share) != format_share(usual)
    )
    answers = yes_and_no(column.levels or [])
    if answer := answers[levels[0]] if answers else {"yes": "yes", "no": "no"}.get(listed.lower()):
        phrase, listed = word if answer == "yes" else f"no {word}", listed if listed.isalpha() else answer
    elif (
        len(word) > 2 and word.casefold() in _word(listed).casefold()
    ):  # The level names its column, as "Market 1" does.
        phrase = "/".join(map(_word, names))
    else:
        phrase = f"{word} {'/'.join(map(_word, names))}"
    sentence, is_defining = f"{_prefix(column)}{column.name} is {listed} ({figures})", share - usual >= 0.75
    return _Trait("often " * (share < 0.5) + phrase, sentence, order=-1 if is_defining else int(share < 0.5))


def _column_word(column: Column) -> str:
    """Shorten a column's name for a segment's name, without any unit in brackets."""
    return _prefix(column) + _word(re.sub(r"(?<=\S) [(\[][^()]*[)\]]$", "", column.name))


def _prefix(column: Column) -> str:
    return "days since " * (column.latest is not None) + "column " * column.name.isdecimal()


def _word(text: str) -> str:
    return printable(" ".join(text.replace("_", " ").split()) or text, _WORD_LENGTH)


def _distinct_names(chosen: list[list[_Trait]]) -> list[str]:
    """Name each segment by two traits, or by one if that is its alone and two are long, or by more if need be."""
    uses = Counter(trait.phrase for traits in chosen for trait in traits)

    def candidates(at: int, traits: list[_Trait]) -> list[str]:
        phrases = [trait.phrase for trait in sorted(traits, key=lambda trait: trait.order)]
        joined = [", ".join(phrases[:count]) for count in (1, 2, 3)]
        is_enough = uses[phrases[0]] == 1 and len(joined[1]) > _NAME_LENGTH
        figures = [trait.figure for trait in traits if trait.figure]
        return [*joined[not is_enough :], *filter(None, [", ".join(figures[:2])]), f"{joined[0]} ({at})"]

    def key(name: str) -> frozenset[str]:
        return frozenset(re.sub(r"\b(high|low)est\b", r"\1", name.casefold()).split(", "))

    options = [candidates(at, traits) for at, traits in enumerate(chosen)]
    while True:
        counts = Counter([key("Noise"), *(key(own[0]) for own in options)])
        if not (alike := [own for own in options if counts[key(own[0])] > 1 and len(own) > 1]):
            return [own[0][:1].upper() + own[0][1:] for own in options]
        for own in alike:
            del own[0]
