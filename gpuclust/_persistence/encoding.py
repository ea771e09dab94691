"""Plain data as JSON, with its arrays kept aside. docs/model-files.md lists the tags."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, filled_in, is_lazy, is_sparse, to_host

Decoders = Mapping[str, Callable[[Any], Any]]


def encode(value: Any, arrays: list[Array]) -> Any:
    """Convert a value to JSON's types, and append its arrays to `arrays`.

    JSON's own values and lists stand for themselves. Anything else is an object whose one key is its tag.
    """

    def each(values: Any) -> list[Any]:
        return [encode(member, arrays) for member in values]

    if is_sparse(value):  # Starting centres are no larger than the fitted ones, which are dense.
        value = filled_in(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list | range):
        return each(value)
    if type(value) is tuple:
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, float | date | timedelta):
        kind = next(kind for kind in (float, datetime, date, timedelta) if isinstance(value, kind))
        return {kind.__name__: value.total_seconds() if isinstance(value, timedelta) else str(value)}
    if not (hasattr(value, "shape") or is_lazy(value)):
        raise ValueError(f"{value!r} cannot be saved: a model file holds only numbers, text, dates and arrays.")
    array = to_host(value)
    if array.dtype.kind in "OT":
        return {"objects": [list(array.shape), each(array.ravel().tolist())]}
    arrays.append(array)
    return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}


def decoders_for(read_array: Callable[[Any], Array]) -> Decoders:
    """Return, for each tag, the function that rebuilds a value from the tag's decoded content."""
    return {
        "array": read_array,
        "scalar": lambda number: read_array(number)[()],
        "objects": lambda content: np.fromiter(content[1], object).reshape(content[0]),
        "tuple": tuple,
        "dict": dict,
        "float": float,
        "date": date.fromisoformat,
        "datetime": datetime.fromisoformat,
        "timedelta": lambda seconds: timedelta(seconds=seconds),
    }


def decode(value: Any, decoders: Decoders) -> Any:
    """Undo `encode`."""
    if not isinstance(value, dict):
        return [decode(member, decoders) for member in value] if isinstance(value, list) else value
    ((tag, content),) = value.items()
    if tag not in decoders:
        raise ValueError(f"it has the unknown tag {tag!r}")
    return decoders[tag](decode(content, decoders) if isinstance(content, list) else content)
