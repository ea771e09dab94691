"""This module describes each segment in the file's own units."""

from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._formatting import format_number
from gpuclust.segmentation._segmenting import rows_by_segment
from gpuclust.segmentation._tables.columns import Column

_TRAITS, _TYPICAL_ROWS = 4, 3
_NOTABLE = 0.15  # A trait must differ from the middle rank, or from the overall share, by this share of the rows.
_RANKED_ROWS = 5000


@dataclass(frozen=True)
class Profile:
    """A profile summarises the rows of one segment, or all the rows."""

    segment: int
    size: int
    share: float
    n_unusual: int
    medians: dict[str, float]
    categories: dict[str, dict[str, float]]
    traits: list[str]
    typical_rows: list[int]
    """These rows lie nearest the centre. They are counted from 0."""


def profile_segments(columns: list[Column], outputs: dict[str, Array]) -> tuple[list[Profile], Profile]:
    """Return the profile of each segment, and the profile of all the rows."""
    columns, n = [column for column in columns if column.values is not None], len(outputs["cluster"])
    rng = np.random.default_rng(0)
    references = {
        column.name: np.sort(_present(column, rng.integers(n, size=_RANKED_ROWS) if n > _RANKED_ROWS else slice(None)))
        for column in columns
        if column.levels is None
    }

    def profile(number: int, rows: Array, overall: Profile | None) -> Profile:
        medians, categories, traits = {}, {}, []
        for column in columns:
            name, values = column.name, _present(column, rows)
            if column.levels is None:
                medians[name] = 2 * float(np.median(values / 2)) if len(values) else np.nan
                if overall and len(values) and len(references[name]):
                    some = values[:: len(values) // _RANKED_ROWS + 1]
                    ranked = references[name]
                    rank = (
                        np.mean(ranked.searchsorted(some, "left") + ranked.searchsorted(some, "right"))
                        / 2
                        / len(ranked)
                    )
                    figures = f"{format_number(medians[name])} against {format_number(overall.medians[name])}"
                    words = f"{'high' if rank > 0.5 else 'low'} {name} ({figures})"
                    traits.append((abs(rank - 0.5), words))
                continue
            shares = np.bincount(values, minlength=len(column.levels)) / len(rows)
            categories[name] = dict(zip(column.levels, shares.tolist(), strict=True))
            if overall:
                excess, level = max(
                    (share - overall.categories[name][level], level) for level, share in categories[name].items()
                )
                words = (
                    f"{name} is {level} ({categories[name][level]:.0%} against {overall.categories[name][level]:.0%})"
                )
                traits.append((excess * 2 / 3, words))
        notable = [words for strength, words in sorted(traits, reverse=True)[:_TRAITS] if strength > _NOTABLE]
        distances = outputs["distance"][rows] + 1e9 * outputs["unusual"][rows].astype(float)
        nearest = np.argpartition(distances, min(_TYPICAL_ROWS, len(rows)) - 1)[:_TYPICAL_ROWS]
        typical = rows[nearest[np.argsort(distances[nearest])]].tolist()
        return Profile(
            number, len(rows), len(rows) / n, int(outputs["unusual"][rows].sum()), medians, categories, notable, typical
        )

    overall = profile(-1, np.arange(n), None)
    return [profile(number, rows, overall) for number, rows in enumerate(rows_by_segment(outputs["cluster"]))], overall


def _present(column: Column, rows: Array | slice) -> Array:
    own = replace(column, values=column.values[rows])
    return own.values[own.is_present()]
