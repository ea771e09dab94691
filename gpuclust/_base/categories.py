"""This module encodes categories as small integers, for the metrics that only test values for equality."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._base.category_keys import category_keys
from gpuclust._base.fields import Field, Sizes, require

_FEW_CELLS = 512  # This many are looked up more quickly than they are sorted.


class Categories:
    """These are a column's distinct values, each coded by its position. All missing values form one more category."""

    def __init__(self, levels: Array | list[Any]) -> None:
        """Take the categories as a sorted array of numbers, or as a list of keys."""
        self.levels = levels
        self._codes: dict[Any, int] | None = None

    @classmethod
    def learn(cls, cells: Array, where: str) -> tuple["Categories", Array]:
        """Find the categories of a column, and each cell's code."""
        if cells.dtype.kind in "biuf":
            levels, codes = distinct_codes(np.ascontiguousarray(cells))
            return cls(levels), codes
        keys, places = _keys_and_places(cells, where)
        known: dict[Any, int] = {}
        codes = np.array([known.setdefault(key, len(known)) for key in keys])
        return cls(list(known)), codes[places]

    def encode(self, cells: Array, where: str) -> Array:
        """Find each cell's code, which is -1 for a value that was not seen before."""
        levels = self.levels
        if isinstance(levels, list) or levels.dtype != cells.dtype:
            keys, places = _keys_and_places(cells, where)
            return self.codes_of(keys)[places]
        values, places = (
            (cells, slice(None)) if len(cells) <= _FEW_CELLS else distinct_codes(np.ascontiguousarray(cells))
        )
        found_at = np.minimum(levels.searchsorted(values), len(levels) - 1)
        same = levels[found_at] == values
        if levels[-1] != levels[-1]:
            same |= values != values
        return np.where(same, found_at, -1)[places]

    def codes_of(self, keys: list[Any]) -> Array:
        """Look up the code of each key, which is -1 for a key that is not a category."""
        if self._codes is None:
            known = self.levels if isinstance(self.levels, list) else category_keys(self.levels, "")
            self._codes = {key: code for code, key in enumerate(known)}
        codes = self._codes
        return np.array([codes.get(key, -1) for key in keys], np.int64)


@dataclass(frozen=True)
class Levels(Field):
    """This field holds the `levels` of one column's categories."""

    def check(self, value: Any, sizes: Sizes) -> None:
        if isinstance(value, np.ndarray):
            require(value.ndim == 1 and value.size and value.dtype.kind in "biuf", "must be a list of numbers")
            require(np.array_equal(np.unique(value), value, equal_nan=True), "must be sorted and distinct")
        else:
            require(type(value) is list and all(map(_is_plain, value)), "must be numbers, text, dates or time spans")


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else key is None or type(key) in (str, int, float, bool)


def _keys_and_places(cells: Array, where: str) -> tuple[list[Any], Any]:
    """Make keys for the cells, and an index that gives each cell's key. Where NumPy can sort, repeats share a key."""
    if cells.dtype.kind in "OT":
        return category_keys(cells, where), slice(None)
    values = np.unique(cells)
    return category_keys(values, where), np.searchsorted(values, cells)


def distinct_codes(values: Array) -> tuple[Array, Array]:
    """Find the sorted distinct values, and each value's position among them. Small integers are counted, not sorted."""
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < min(4 * len(values), 2**24):
        present = np.bincount(whole := values.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(values.dtype), whole if present.all() else (np.cumsum(present) - 1)[whole]
    return np.unique(values, return_inverse=True)
