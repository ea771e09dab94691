"""This module defines the kinds of field that an estimator declares for its model file, and their checks.

An estimator's `_saved_fields` maps stable names to these. A shape is a tuple of fixed sizes and named dimensions. The
first field that mentions a dimension sets its size, and every later field must agree.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host

Sizes = dict[str, int]
Shape = tuple[str | int, ...]


@dataclass(frozen=True)
class Field:
    """A field describes one saved value, and checks it."""

    _: KW_ONLY
    attribute: str | None = None
    """This names the attribute that holds the value, if that differs from the field's own name."""
    optional: bool = False
    """This says whether a model may lack the field."""
    nullable: bool = False
    """This says whether the value may be None."""

    def prepare(self, value: Any) -> Any:
        """Convert an attribute to the type in which it is saved."""
        return value.item() if isinstance(value, np.generic) else value

    def check(self, value: Any, sizes: Sizes) -> None:
        """Raise a ValueError, worded to follow the field's name, unless the value is valid."""
        raise NotImplementedError


@dataclass(frozen=True)
class Flag(Field):
    """This field holds True or False."""

    def check(self, value: Any, sizes: Sizes) -> None:
        require(type(value) is bool, "must be True or False")


@dataclass(frozen=True)
class Text(Field):
    """This field holds a string, which must be one of the `choices` if there are any."""

    choices: tuple[str, ...] = ()

    def check(self, value: Any, sizes: Sizes) -> None:
        require(type(value) is str, "must be a string")
        require(not self.choices or value in self.choices, f"must be one of {self.choices}")


@dataclass(frozen=True)
class Count(Field):
    """This field holds an integer. It equals the size of `dimension`, and is at most that of `at_most`, if given."""

    dimension: str | None = None
    least: int = 0
    at_most: str | None = None

    def check(self, value: Any, sizes: Sizes) -> None:
        most = sizes[self.at_most] if self.at_most else 2**62
        require(type(value) is int and self.least <= value <= most, f"must be an integer from {self.least} to {most}")
        if self.dimension:
            _check_shape((value,), (self.dimension,), sizes)


@dataclass(frozen=True)
class _Real(Field):
    _: KW_ONLY
    least: float = -math.inf
    positive: bool = False
    infinite: bool = False
    """This says whether infinity is allowed, as it is for a sum of squares that overflows."""
    missing: bool = False
    """This says whether NaN is allowed."""

    def _check_values(self, values: Array) -> None:
        if not values.size:
            return
        require(self.missing or not np.isnan(values.min()), "must not be NaN")
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        require(self.infinite or not (np.isinf(low) or np.isinf(high)), "must be finite")
        require(not low < self.least, f"must be at least {self.least}")
        require(not (self.positive and low <= 0), "must be positive")


@dataclass(frozen=True)
class Number(_Real):
    """This field holds one real number."""

    def check(self, value: Any, sizes: Sizes) -> None:
        require(type(value) in (int, float), "must be a number")
        self._check_values(np.array(float(value)))


@dataclass(frozen=True)
class Floats(_Real):
    """This field holds an array of float64. With `single`, float32 is allowed too."""

    shape: Shape | None
    """The shape is None if it depends on a parameter, and then the estimator checks it."""
    single: bool = False

    def prepare(self, value: Any) -> Array:
        array = to_host(value)
        return array if self.single and array.dtype == np.float32 else array.astype(np.float64, copy=False)

    def check(self, value: Any, sizes: Sizes) -> None:
        _check_array(value, ("float64", "float32") if self.single else ("float64",), self.shape, sizes)
        self._check_values(value)


@dataclass(frozen=True)
class Indices(Field):
    """This field holds an array of indices, each at least 0 and less than the size of the dimension `below`."""

    shape: Shape
    below: str
    dtype: str = "int32"

    def prepare(self, value: Any) -> Array:
        return to_host(value).astype(self.dtype, copy=False)

    def check(self, value: Any, sizes: Sizes) -> None:
        _check_array(value, (self.dtype,), self.shape, sizes)
        limit = sizes[self.below]
        require(value.min() >= 0 and value.max() < limit, f"must be from 0 to {limit - 1}")


@dataclass(frozen=True)
class Labels(Field):
    """This field holds a one-dimensional array of class labels or names, of any dtype. Objects must be strings."""

    dimension: str | None = None
    distinct: bool = True

    def check(self, value: Any, sizes: Sizes) -> None:
        require(isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 0, "must be a list of labels")
        _check_shape(value.shape, (self.dimension or len(value),), sizes)
        require(value.dtype != object or all(isinstance(label, str) for label in value), "must hold only strings")
        require(not self.distinct or len(np.unique(value)) == len(value), "must not repeat a label")
        require(value.dtype.kind != "f" or np.isfinite(value).all(), "must be finite")


@dataclass(frozen=True)
class ListOf(Field):
    """This field holds a list whose members are all of one kind. Its length may be the size of a `dimension`."""

    member: Field
    dimension: str | None = None

    def prepare(self, value: Any) -> list[Any]:
        return [None if member is None else self.member.prepare(member) for member in value]

    def check(self, value: Any, sizes: Sizes) -> None:
        require(type(value) is list, "must be a list")
        _check_shape((len(value),), (self.dimension or len(value),), sizes)
        for member in value:
            if not (member is None and self.member.nullable):
                self.member.check(member, sizes)


def all_optional(declared: Mapping[str, Field]) -> dict[str, Field]:
    """Make these fields optional, for a model whose attributes were set by hand instead of by `fit`."""
    return {name: replace(field, optional=True) for name, field in declared.items()}


def check_fields(declared: Mapping[str, Field], values: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the field, unless `values` are just what is `declared`."""
    require(values.keys() <= declared.keys(), f"it has unknown fields, {sorted(values.keys() - declared.keys())}")
    sizes: Sizes = {}
    for name, field in declared.items():
        if name not in values:
            require(field.optional, f"{name} is missing")
        elif not (values[name] is None and field.nullable):
            try:
                field.check(values[name], sizes)
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None


def require(condition: Any, fault: str) -> None:
    """Raise a ValueError that states the `fault`, unless the condition holds."""
    if not condition:
        raise ValueError(fault)


def _check_array(value: Any, dtypes: tuple[str, ...], shape: Shape | None, sizes: Sizes) -> None:
    require(isinstance(value, np.ndarray) and value.dtype.name in dtypes, f"must be an array of {' or '.join(dtypes)}")
    if shape is not None:
        require(value.ndim == len(shape), f"must have the shape {shape}, but has {value.shape}")
        _check_shape(value.shape, shape, sizes)


def _check_shape(found: tuple[int, ...], shape: Shape, sizes: Sizes) -> None:
    """Match sizes to a shape. A named dimension is never empty, so no array can claim a size that it does not store."""
    for size, dimension in zip(found, shape, strict=True):
        if isinstance(dimension, str):
            require(size >= 1, f"must have {dimension} of at least 1")
            require(size == sizes.setdefault(dimension, size), f"must have {dimension}={sizes[dimension]}, not {size}")
        else:
            require(size == dimension, f"must have the shape {shape}, but has {found}")
