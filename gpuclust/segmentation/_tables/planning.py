"""This module decides how each column of a table is prepared, and says so in words."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import accumulate

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.patterns import MAX_LEVELS, REPEATS, find_patterns
from gpuclust.segmentation._tables.places import choose_place, find_places, on_one_scale
from gpuclust.segmentation._tables.preparing import Category, Number, Preparation

DESCRIBES = "describes the segments only"
_SAMPLE_ROWS, _TAIL = 50_000, 0.025
_COMPARED_ROWS, _COMPARED_COLUMNS = range(30, 2001), 2000  # With fewer rows, columns could agree by chance.
Planned = dict[str, tuple[Number | Category, str]]
"""This maps each column that is used to its step, and to the words that say what the step does."""


class NoColumnsError(ValueError):
    """No column of the table is of use."""


@dataclass(frozen=True)
class Policy:
    """A policy says how numbers are scaled, and whether and how categories are used."""

    scale: str
    """This is "standard", "minmax" or "none", or "radians" to use only a latitude and a longitude."""
    take_logs: bool
    mismatch_size: float
    by_mismatch: bool
    """Every category is used, and compared by mismatch. Otherwise categories count by the patterns that they share."""


def plan(columns: Sequence[Column], policy: Policy, chosen: Collection[str]) -> tuple[Preparation, dict[str, str]]:
    """Prepare the `chosen` columns, or all that are of use, and say in words what is done with each column."""
    usable = [c for c in columns if not (c.left_out or c.describes_only) and (c.name in chosen or not chosen)]
    remarks = {column.name: f"{len(column.levels)} categories" for column in columns if column.levels}
    if policy.scale == "radians":
        usable = list(choose_place(usable, chosen))
        planned: Planned = {column.name: _plan_angle(column) for column in usable}
    else:
        numbers = [column for column in usable if column.levels is None]
        planned = _plan_numbers(numbers, policy, keep_rare=bool(chosen) or policy.by_mismatch)
        remarks |= {column.name: "nearly constant" for column in numbers}
        categories = [column for column in usable if column.levels is not None]
        planned |= _plan_categories(categories, policy, bool(chosen), bool(planned), remarks)
    decisions = {column.name: decision_if_unused(column, remarks.get(column.name, "")) for column in columns}
    if not planned:
        reasons = "; ".join(f"{name!r} {what}" for name, what in list(decisions.items())[:10])
        raise NoColumnsError(f"There are no columns to work on: {reasons}. Name some with --columns.")
    decisions |= {name: words for name, (_, words) in planned.items()}
    return Preparation([planned[column.name][0] for column in usable if column.name in planned]), decisions


def decision_if_unused(column: Column, remark: str = "") -> str:
    """Say what becomes of a column that is not clustered on."""
    return f"left out ({column.left_out})" if column.left_out else DESCRIBES + f" ({remark})" * bool(remark)


def _plan_categories(
    columns: list[Column], policy: Policy, are_chosen: bool, has_numbers: bool, remarks: dict[str, str]
) -> Planned:
    """Plan the categories, and add to the `remarks` why any of them is not used."""
    if not (policy.by_mismatch or are_chosen):
        totals = accumulate(len(column.levels or ()) for column in columns)
        compared = [column for column, total in zip(columns, totals, strict=True) if total <= MAX_LEVELS]
        scores, repeats = find_patterns(compared) if compared and policy.scale == "standard" else ({}, {})
        if scores or has_numbers:
            planned: Planned = {}
            for column in compared if policy.scale == "standard" else ():
                name = column.name
                step = Category(name, column.levels or [], 1.0, column.numeric, scores.get(name))
                if name in scores:
                    planned[name] = step, f"{remarks[name]}, clustered on by the patterns shared with other categories"
                remarks[name] += f", repeating {repeats[name]}" if name in repeats else ", in no shared pattern"
            return planned
        columns = [column for column in columns if column.name not in repeats]
        remarks |= {name: f"{remarks[name]}, repeating {other}" for name, other in repeats.items()}
    steps = (Category(column.name, column.levels or [], policy.mismatch_size, column.numeric) for column in columns)
    return {step.name: (step, f"{remarks[step.name]}, compared by mismatch") for step in steps}


def _plan_numbers(columns: list[Column], policy: Policy, keep_rare: bool) -> Planned:
    found = {each.name: own for each in columns if (own := _plan_number(each, policy, keep_rare))}
    places = find_places([column for column in columns if column.name in found]) if policy.scale != "none" else []
    if policy.scale == "standard":
        placed = {column.name for place in places for column in place}
        found |= _count_repeats_once([each for each in columns if each.name in found.keys() - placed], found)
    for place in places:
        (latitude, first), (longitude, second) = map(_plan_angle, place)
        steps = on_one_scale(latitude, longitude, place)
        stretch = 1.0 if policy.scale == "standard" else math.sqrt(12)  # Even values from 0 to 1 have variance 1/12.
        for step, words, other in zip(steps, (first, second), (longitude, latitude), strict=True):
            words = words.replace("read as degrees", f"scaled together with {other.name}")
            found[step.name] = replace(step, unit=step.unit * stretch), words
    return dict(found)


def _plan_angle(column: Column) -> tuple[Number, str]:
    """Plan to convert degrees to radians."""
    found = _plan_number(column, Policy("none", False, 1.0, False), keep_rare=True)
    assert found is not None
    return replace(found[0], unit=math.degrees(1)), found[1].replace("used as it is", "read as degrees")


def _count_repeats_once(columns: list[Column], found: dict[str, tuple[Number, str]]) -> dict[str, tuple[Number, str]]:
    """Scale the m numbers that state one fact by the root of 1/m, so that together they weigh as one column."""
    if not 1 < len(columns) <= _COMPARED_COLUMNS or (n_rows := len(columns[0].values)) < _COMPARED_ROWS[0]:
        return {}
    rows = sample_of(n_rows, _COMPARED_ROWS[-1])
    sample = np.hstack([found[c.name][0].block(replace(c, values=c.values[rows]), clip=True) for c in columns])
    with np.errstate(invalid="ignore", divide="ignore"):
        repeats = (np.corrcoef(sample.T) ** 2 >= REPEATS) & ~np.eye(len(columns), dtype=bool)
    changed = {}
    for column, others in zip(columns, repeats, strict=True):
        step, words = found[column.name]
        if others.any() and math.isfinite(unit := step.unit * math.sqrt(1 + others.sum())):
            words += f", counted once with {columns[others.argmax()].name}" + " and others" * bool(others.sum() > 1)
            changed[column.name] = replace(step, unit=unit), words
    return changed


def _plan_number(column: Column, policy: Policy, keep_rare: bool) -> tuple[Number, str] | None:
    present = column.values[column.is_present()]
    values = present if len(present) <= _SAMPLE_ROWS else np.random.default_rng(0).choice(present, _SAMPLE_ROWS)
    low, median, high = (2 * float(each) for each in np.quantile(values / 2, [_TAIL, 0.5, 1 - _TAIL]))
    usual, words = (float(present.min()), low, high, float(present.max())), []
    if low == high and not keep_rare:
        return None
    words += ["dashes read as 0"] * bool(column.dash_is_zero) + ["read as seconds"] * (column.unit == "seconds")
    if column.latest is not None:
        words.append(f"days before {date(1970, 1, 1) + timedelta(column.latest)}")
    if column.code is not None:
        words.append(f"{column.code:g} read as missing")
    if n_missing := len(column.values) - len(present):
        words.append(f"{n_missing:,} missing set to the median")
    words += ["used as it is"] * (policy.scale == "none")
    shift, fences, centre, unit = None, (-np.inf, np.inf), 0.0, 1.0
    if policy.scale != "none":
        if policy.take_logs and usual[0] >= 0 and len(np.unique(values)) > 20 and (skew := _skew(values)) > 1:
            offset = 0.0 if usual[0] > 0 else float(np.quantile(values[values > 0], 0.05))
            if abs(_skew(np.log(values + offset))) < skew:
                shift, values, present = offset, np.log(values + offset), np.log(present + offset)
                words.append("log taken")
        fences = _fences(values) if low < high else (float(present.min()), float(present.max()))
        if n_clipped := np.count_nonzero((present < fences[0]) | (present > fences[1])):
            words.append(f"{n_clipped:,} extreme pulled in")
        clipped = np.clip(values if low < high else present, *fences)
        size = float(np.abs(clipped).max())  # Dividing by this keeps sums in range.
        if policy.scale == "standard" and low < high:
            centre, unit = size * float(np.mean(clipped / size)), size * float(np.std(clipped / size))
            words.append("standardised")
        else:  # This also keeps a rare value from counting for many deviations.
            centre, unit = float(clipped.min()), min(float(clipped.max()) - float(clipped.min()), np.finfo(float).max)
            words.append("scaled to 0..1")
    step = Number(column.name, column.code, median, shift, fences, centre, unit, usual)
    step = replace(step, symbol=column.unit, dash_is_zero=column.dash_is_zero)
    return replace(step, latest=column.latest, date_format=column.date_format), ", ".join(words)


def _fences(values: Array) -> tuple[float, float]:
    """Widen the middle 95% by half on each side, to about four deviations from the mean of a normal."""
    inward = len(values) >= 20
    low = np.quantile(values, _TAIL, method="higher" if inward else "lower")
    high = np.quantile(values, 1 - _TAIL, method="lower" if inward else "higher")
    reach = float(high) / 2 - float(low) / 2
    reach = 1.0 if reach == 0.5 and low == int(low) else reach  # A count of 2 is not extreme beside 0 and 1.
    return (float(low) - reach, float(high) + reach) if reach else (float(values.min()), float(values.max()))


def _skew(values: Array) -> float:
    """Compute the skewness with extreme values pulled in, so that a few of them cannot decide it."""
    clipped = np.clip(values, *_fences(values))
    clipped = clipped / np.abs(clipped).max()
    return float(np.mean(((clipped - clipped.mean()) / clipped.std()) ** 3))
