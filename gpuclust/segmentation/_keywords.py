"""This module checks the keywords of the Python functions, and converts them to the commands' options."""

from collections.abc import Iterable
from typing import Any

from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust.segmentation._choices import METRICS, SCALES
from gpuclust.segmentation._rows import Recipe
from gpuclust.segmentation._tables.table import Options

_READING = {"sep": "separator", "quotes": "quoted", "na": "missing"}
_READING |= {name: name for name in ("header", "header_rows", "skip", "encoding", "sheet", "decimal", "blank", "lines")}


def as_names(given: Any) -> list[str]:
    """List the names in None, one name, or several."""
    if given is None:
        return []
    return list(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]


def recipe_of(columns: Iterable[Any], metric: Any, scale: Any, **switches: Any) -> Recipe:
    """Make a recipe from the keywords that name `columns`, in the order of its fields, and from the others."""
    chosen, ignore, categorical, numeric, outcome = map(as_names, columns)
    metric = None if metric is None else check_choice("metric", metric, METRICS)
    scale = None if scale is None else check_choice("scale", scale, SCALES)
    return Recipe(chosen, ignore, categorical, numeric, outcome, metric, scale, **switches)


def reading_options(keywords: dict[str, Any]) -> Options:
    """Check the keywords that say how a file is read."""
    if unknown := [name for name in keywords if name not in _READING]:
        raise TypeError(f"There is no keyword {unknown[0]!r}. Those for reading a file are {', '.join(_READING)}.")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in given.keys() & {"header_rows", "skip"}:
        check_integer(name, given[name], 0)
    for name, choices in {"decimal": (".", ","), "blank": ("zero", "missing")}.items():
        check_choice(name, given.get(name, choices[0]), choices)
    for name in ("header", "lines"):
        if not isinstance(given.get(name, True), bool):
            raise ValueError(f"{name} must be True or False, got {given[name]!r}.")
    if not isinstance(separator := given.get("sep", ","), str) or len(separator) != 1:
        raise ValueError(f"sep must be one character, got {separator!r}.")
    given["na"] = as_names(given.get("na"))
    return Options(**{_READING[name]: value for name, value in given.items()})
