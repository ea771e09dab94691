"""This module renders the report, and its opening for a notebook. Both are HTML with no scripts and no links."""

import warnings
from functools import cache
from importlib import resources
from typing import Any

from gpuclust._version import __version__
from gpuclust.segmentation._comparison import comparison_lines, outcome_line
from gpuclust.segmentation._findings import Findings, Study
from gpuclust.segmentation._formatting import format_alike, format_share, printable
from gpuclust.segmentation._models import NOISE
from gpuclust.segmentation._optional import jinja2
from gpuclust.segmentation._pictures import pictures
from gpuclust.segmentation._profiles import Description

_MOST = {"segments": 30, "across": 6, "lines": 80, "cells": 30, "alternative": 12, "decisions": 200}
_MOST_TOPICS = 100
_COLOURS = ("2a6fb0", "e08214", "2e9457", "c9404d", "7d5bb3", "8c6239", "d167ad", "159aa8", "9a9a1f", "39486b")
_METHODS = {"kmeans": "k-means", "gmm": "a Gaussian mixture", "kmedoids": "k-medoids"}


def render(findings: Findings, study: Study | None, whole_page: bool) -> str:
    """Render the findings. Only a `study` has the rows for the pictures and for describing the alternatives."""
    description, verdict = findings.description, findings.verdict
    has_text = any(each.examples for each in description.segments)
    most = _MOST | {"segments": _MOST_TOPICS} if has_text else _MOST
    shown = [each for each in description.segments if each.segment < most["segments"]]
    profiles, alternatives = [*shown, description.overall], verdict.alternatives if verdict else []
    context: dict[str, Any] = {"findings": findings, "verdict": verdict, "study": study, "whole_page": whole_page}
    context |= {"k": description.k, "segments": shown, "overall": description.overall, "most": most}
    context |= {"outcomes": [outcome_line(measure, profiles) for measure in description.measures]}
    context |= {"lines": comparison_lines(profiles, description.spreads), "has_text": has_text}
    context |= {"method": _METHODS.get(findings.method, findings.method.upper())}
    with warnings.catch_warnings(action="ignore"):  # Samples may have few distinct rows, which no user can help.
        context["pictures"] = pictures(study, description.k, most["segments"]) if study else {}
        splits = [(k, stability, study and _summary(study.alternative(k))) for k, stability in alternatives]
    context["splits"] = (
        [(description.k, verdict.stability, study and _summary(description)), *splits] if verdict else []
    )
    return str(_template().render(context, version=__version__))


def _summary(description: Description) -> list[tuple[str, float, str]]:
    """List each segment's name, share and first outcome."""
    profiles = [*description.segments, description.overall]
    figures = outcome_line(description.measures[0], profiles).figures if description.measures else [""] * len(profiles)
    return [(each.name, each.share, figure) for each, figure in zip(description.segments, figures, strict=False)]


def _colour(segment: int) -> str:
    return "#a6adb4" if segment == NOISE else f"#{_COLOURS[segment % len(_COLOURS)]}"


def _shade(strength: float) -> str:
    return f"rgba({'224,130,20' if strength > 0 else '42,111,176'},{0.45 * abs(strength):.2f})"


@cache
def _template() -> Any:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"alike": format_alike, "text": printable, "share": format_share, "count": "{:,}".format}
    environment.filters |= {"colour": _colour, "shade": _shade}
    environment.filters["points"] = lambda points: " ".join(f"{x:g},{y:g}" for x, y in points)
    environment.filters["dots"] = lambda points: "".join(f"M{x:g} {y:g}h0" for x, y in points)
    page = resources.files("gpuclust.segmentation").joinpath("report.html")
    return environment.from_string(page.read_text(encoding="utf-8"))
