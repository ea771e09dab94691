"""This module prepares latitude and longitude, which must keep one scale between them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.preparing import Number

_NAMES = (r"(.*[\W_])?lat(itude)?([\W_].*)?", r"(.*[\W_])?(lon|lng|long|longitude)([\W_].*)?")
_LIMITS = (90, 360)


def find_places(columns: Sequence[Column]) -> list[tuple[Column, Column]]:
    """Pair the columns that are named like a latitude and a longitude, and that lie within their ranges."""
    latitudes, longitudes = (
        [each for each in columns if _is_named(each, pattern) and _is_within(each, limit)]
        for pattern, limit in zip(_NAMES, _LIMITS, strict=True)
    )
    return list(zip(latitudes, longitudes, strict=False))


def _is_named(column: Column, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()))


def _is_within(column: Column, limit: int) -> bool:
    return column.levels is None and bool(np.nanmax(np.abs(column.values)) <= limit)


def choose_place(columns: Sequence[Column], chosen: Collection[str]) -> tuple[Column, Column]:
    """Find the one latitude and longitude that the haversine metric takes: by their names, or as they were chosen."""
    by_name = {column.name: column for column in columns}
    if len(pairs := find_places(columns)) == 1 and len(chosen) in (0, 2):
        return pairs[0]
    if len(chosen) != 2 or not set(chosen) <= set(by_name):
        raise ValueError("The haversine metric takes a latitude and then a longitude. Name the two with --columns.")
    latitude, longitude = (by_name[name] for name in chosen)
    check_degrees([latitude, longitude])
    return latitude, longitude


def check_degrees(columns: Sequence[Column]) -> None:
    """Refuse columns that are not a latitude and a longitude in degrees."""
    if len(columns) != 2:
        raise ValueError(f"The haversine metric takes a latitude and a longitude, not {len(columns)} columns.")
    for column, limit, kind in zip(columns, _LIMITS, ("latitudes", "longitudes"), strict=True):
        if not _is_within(column, limit):
            raise ValueError(f"Column {column.name!r} must hold {kind} in degrees, from -{limit} to {limit}.")


def on_one_scale(latitude: Number, longitude: Number, place: tuple[Column, Column]) -> tuple[Number, Number]:
    """Scale two unscaled steps as a flat map that is true at its middle, with the variance of two columns."""
    north, east = (column.values[column.is_present()] for column in place)
    meridian = float(np.degrees(np.angle(np.exp(1j * np.radians(east)).mean())))
    east, squeeze = (east - meridian + 180) % 360 - 180, max(float(np.cos(np.radians(north.mean()))), 0.01)
    unit = float(np.sqrt((north.var() + squeeze**2 * east.var()) / 2))
    return (
        replace(latitude, centre=float(north.mean()), unit=unit),
        replace(longitude, centre=meridian + float(east.mean()), unit=unit / squeeze, meridian=meridian),
    )
