"""This module makes the table that compares the segments, for the report and the terminal."""

import math
from dataclasses import dataclass

from gpuclust.segmentation._formatting import format_alike, format_share
from gpuclust.segmentation._profiles import Measure, Profile
from gpuclust.segmentation._tables.columns import yes_and_no

_LEVELS = 6


@dataclass(frozen=True)
class Line:
    """A line has a figure for each segment and then for all the rows."""

    column: str
    label: str
    figures: list[str]
    shades: list[float]
    """These run from -1 for far below the figure for all the rows to 1 for far above it."""


def outcome_line(measure: Measure, profiles: list[Profile]) -> Line:
    """Compare an outcome across the profiles, the last of which is that of all the rows."""
    values = [each.outcomes[measure.label] for each in profiles]
    if measure.kind == "share":
        return Line(measure.label, "", list(map(format_share, values)), [0.0] * len(values))
    if measure.kind == "mean":
        return Line(measure.label, "", format_alike(values), _shades(values, 0))
    is_rare = values[-1] < 0.05  # Whole per cents would hide the differences.
    figures = [f"{value:.1%}" if is_rare and value >= 0.0005 else format_share(value) for value in values]
    return Line(measure.label, "", figures, _shades(values, values[-1]))


def comparison_lines(profiles: list[Profile], spreads: dict[str, float]) -> list[Line]:
    """Compare the medians and the category shares, starting with the columns that the traits name most.

    A level that recurs in several columns with the same shares, such as "No internet service", is shown once.
    """
    overall, lines, seen = profiles[-1], [], set()
    for name in overall.medians:
        values = [each.medians[name] for each in profiles]
        lines.append(Line(name, "median", format_alike(values), _shades(values, spreads[name])))
    for name, shares in overall.categories.items():
        if "yes" in (answers := yes_and_no(list(shares))):
            levels = [list(shares)[answers.index("yes")]]
        else:
            peaks = {level: max(each.categories[name][level] for each in profiles) for level in shares}
            largest = sorted(peaks, key=peaks.__getitem__, reverse=True)[:_LEVELS]
            levels = [level for level in shares if level in largest]
        for level in levels:
            values = [each.categories[name][level] for each in profiles]
            if answers or (level, *values) not in seen:
                label = "yes" if "yes" in answers else level
                lines.append(Line(name, label, list(map(format_share, values)), _shades(values, 0.4)))
            seen.add((level, *values))
    traits = [trait for each in profiles for trait in each.traits]
    mentions = {line.column: sum(f" {line.column} " in f" {trait}" for trait in traits) for line in lines}
    return sorted(lines, key=lambda line: -mentions[line.column])


def _shades(values: list[float], least_range: float) -> list[float]:
    """Scale the differences from the last value by the largest of them, or by `least_range` if that is more."""
    differences = [value / 2 - values[-1] / 2 if math.isfinite(value) else 0.0 for value in values]
    reach = max(*map(abs, differences), least_range / 2) or 1
    return [difference / reach if math.isfinite(difference) else 0.0 for difference in differences]
