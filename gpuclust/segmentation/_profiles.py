"""This module describes each segment in the table's own units."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._models import NOISE, rows_by_segment
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._tables.columns import Column, as_categories, yes_and_no
from gpuclust.segmentation._text.topics import varied_rows
from gpuclust.segmentation._wording import Wording, word_segments

_TYPICAL_ROWS, _OUTCOME_LEVELS, _SPREAD_ROWS = 3, 6, 5000
_VECTOR_CELLS, _LEAST_VECTORS = 2**22, 20


@dataclass(frozen=True)
class Measure:
    """A measure is one figure about an outcome."""

    label: str
    kind: str
    """This is "rate" or "mean" within a segment, or the segment's "share" of the total."""


@dataclass(frozen=True)
class Profile:
    """A profile summarises the rows of one segment, or all the rows."""

    segment: int
    name: str
    size: int
    share: float
    n_unusual: int
    outcomes: dict[str, float]
    medians: dict[str, float]
    categories: dict[str, dict[str, float]]
    traits: list[str]
    typical_rows: list[int]
    """These rows lie nearest the centre. They are counted from 0."""
    words: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    """These are the starts of the typical rows' texts."""


@dataclass(frozen=True)
class Description:
    """A description has the profile of each segment, with noise last, and that of all the rows."""

    segments: list[Profile]
    overall: Profile
    measures: list[Measure]
    spreads: dict[str, float]
    """These are the interquartile ranges of the numbers, against which a difference is large or small."""

    @property
    def k(self) -> int:
        """Count the segments, without noise."""
        return sum(each.segment != NOISE for each in self.segments)


def describe(rows: Rows, outputs: dict[str, Array], among: Array | None = None) -> Description:
    """Profile and name the segments in the `outputs`, which belong to all the rows or to those that are `among`."""
    groups = rows_by_segment(labels := outputs["cluster"])
    members = [own if among is None else among[own] for own in groups.values()]
    everyone = slice(None) if among is None else among
    columns, described = _columns(rows, members, everyone)
    measures, outcomes = _measure_outcomes(rows.outcomes, [*members, everyone])
    n_gaps = len(rows.used) - rows.n_present()
    medians = {c.name: [_median(c.values[own]) for own in described] for c in columns if c.levels is None}
    shares = {c.name: [_shares(c, own) for own in described] for c in columns if c.levels is not None}
    typical = [_typical_rows(rows, outputs, n_gaps, own) for own in groups.values()]
    wordings = word_segments(rows, dict(zip(groups, members, strict=True)), typical, (columns, described[:-1], medians))

    def profile(at: int, number: int, own: Array, wording: Wording) -> Profile:
        return Profile(
            number,
            wording.name,
            len(own),
            len(own) / len(labels),
            int(outputs["unusual"][own].sum()) if "unusual" in outputs else 0,
            {measure.label: values[at] for measure, values in zip(measures, outcomes, strict=True)},
            {column: values[at] for column, values in medians.items()},
            {column: values[at] for column, values in shares.items()},
            wording.traits,
            typical[at] if at >= 0 else [],
            wording.words,
            wording.examples,
        )

    segments = [profile(at, number, own, wordings[at]) for at, (number, own) in enumerate(groups.items())]
    spreads = {column.name: _spread(column.values) for column in columns if column.levels is None}
    return Description(segments, profile(-1, NOISE, np.arange(len(labels)), Wording("All rows", [])), measures, spreads)


def _columns(rows: Rows, members: list[Array], everyone: Array | slice) -> tuple[list[Column], list[Array | slice]]:
    """Return the columns that describe, with each segment's places in them and then everyone's.

    Vectors may not fit in memory, so they are described by a sample, which has some rows of every segment.
    """
    if (columns := [column for column in rows.columns if column.values is not None]) or rows.documents:
        return columns, [*members, everyone]
    step = -(-rows.matrix.size // _VECTOR_CELLS)
    picked = [own[:: max(1, min(step, len(own) // _LEAST_VECTORS))] for own in members]
    values = np.asarray(rows.matrix[np.concatenate(picked)], float).T
    values = np.degrees(values) if rows.metric == "haversine" else values
    places = np.split(np.arange(values.shape[1]), np.cumsum(list(map(len, picked)))[:-1])
    return [Column(f"x{at}", np.ascontiguousarray(own)) for at, own in enumerate(values)], [*places, slice(None)]


def _median(values: Array) -> float:
    halves = values[~np.isnan(values)] / 2  # Halving keeps the mean of two values in range.
    return 2 * float(np.median(halves, overwrite_input=True)) if len(halves) else np.nan


def _spread(values: Array) -> float:
    present = values[~np.isnan(values)]
    low, high = np.quantile(present[:: len(present) // _SPREAD_ROWS + 1], [0.25, 0.75], method="nearest").tolist()
    return float(high - low)


def _shares(column: Column, rows: Array | slice) -> dict[str, float]:
    counts = np.bincount(column.values[rows] + 1, minlength=len(column.levels or ()) + 1)
    return dict(zip(column.levels or (), (counts[1:] / counts.sum()).tolist(), strict=True))


def _typical_rows(rows: Rows, outputs: dict[str, Array], n_gaps: Array, own: Array) -> list[int]:
    """List the rows nearest the centre. Those with gaps come last, since a gap is filled with the median."""
    if "distance" not in outputs or outputs["cluster"][own[0]] == NOISE:
        return []
    distances = outputs["distance"][own] + 1e9 * (outputs["unusual"][own] + n_gaps[own]).astype(float)
    if rows.documents:
        return varied_rows(rows.documents, own[np.argsort(distances, kind="stable")], _TYPICAL_ROWS)
    nearest = np.argpartition(distances, min(_TYPICAL_ROWS, len(own)) - 1)[:_TYPICAL_ROWS]
    return list(own[nearest[np.argsort(distances[nearest])]].tolist())


def _measure_outcomes(columns: list[Column], groups: list[Array | slice]) -> tuple[list[Measure], list[list[float]]]:
    """Measure each outcome in each group, the last of which is everyone. Rows that lack an outcome do not count."""
    measures, figures = [], []
    for column in columns:
        if column.levels is None and np.isin(column.values[column.is_present()], (0, 1)).all():
            column = as_categories(column)
        values = [(own := replace(column, values=column.values[rows])).values[own.is_present()] for rows in groups]
        if column.levels is None:
            measures.append(Measure(f"mean {'days since ' * (column.latest is not None)}{column.name}", "mean"))
            figures.append([float(np.sum(own / len(own))) if len(own) else np.nan for own in values])
            if len(groups) > 2 and column.latest is None and figures[-1][-1] > 0 and values[-1].min() >= 0:
                measures.append(Measure(f"share of {column.name}", "share"))
                figures.append([float(np.sum(own / figures[-1][-1]) / len(values[-1])) for own in values])
            continue
        for level, label in _levels_to_report(column):
            measures.append(Measure(label, "rate"))
            figures.append([float(np.mean(own == level)) if len(own) else np.nan for own in values])
    return measures, figures


def _levels_to_report(column: Column) -> list[tuple[int, str]]:
    """Choose the level that means yes, or else the rarer of two levels, or else the commonest few."""
    levels = column.levels or []
    if "yes" in (answers := yes_and_no(levels)):
        return [(answers.index("yes"), f"{column.name} rate")]
    if answers:
        return [(len(levels), f"{column.name} rate")]
    by_count = np.argsort(-np.bincount(column.values[column.is_present()]), kind="stable").tolist()
    shown = by_count[1:] if len(levels) == 2 else sorted(by_count[:_OUTCOME_LEVELS])
    return [(level, f"{column.name}: {levels[level]}") for level in shown]
