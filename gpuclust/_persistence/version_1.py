"""The migration of version-1 files, which held each estimator's attributes, private ones included, by name.

The names here are those of the release that wrote such files. They stay as they are when the code is refactored.
"""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from gpuclust._base.category_keys import category_key
from gpuclust._base.fields import require
from gpuclust._persistence.encoding import Decoders, decode

_OBJECT_TAGS = ("categories", "column", "columns", "reader", "rows", "spreads")
_TUPLE_TAGS = ("affine", "metric", "stump")
_RENAMED = {
    "_column_labels": "column_labels",
    "_max_cut": "max_cut",
    "_masses": "center_weights",
    "_mass_unit": "weight_unit",
    "_flat": "targets_are_1d",
}
_STUMP_FIELDS = ("stump_features", "stump_thresholds", "stump_classes_below", "stump_classes_above")


def migrate(encoded: Any, decoders: Decoders, estimator_named: Callable[[Any], Any]) -> dict[str, Any]:
    """Convert the `estimator` of a version-1 manifest to a decoded version-2 manifest, which the caller checks."""
    name, attributes = encoded["estimator"]
    kind = estimator_named(name)
    require(kind is not None, f"there is no estimator {name!r}")
    old = {**decoders, **dict.fromkeys(_TUPLE_TAGS, tuple), "datetime": _parse_datetime}
    old |= dict.fromkeys(_OBJECT_TAGS, partial(_decode_attributes, old))
    state = _decode_attributes(old, attributes)

    fields = {_RENAMED.get(key, key): value for key, value in state.items() if key.endswith("_") or key in _RENAMED}
    fields.setdefault("column_labels", None)
    if name in _PRIVATE_STATE:
        fields |= _PRIVATE_STATE[name](state)
    return {
        "estimator": name,
        "parameters": {key: state[key] for key in kind._get_param_names() if key in state and key != "backend"},
        # The attributes that are dropped here are those that version 2 works out from the others.
        "fields": {key: value for key, value in fields.items() if key in kind._saved_fields},
        "output": state.get("_sklearn_output_config", {}).get("transform"),
    }


def _decode_attributes(decoders: Decoders, attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: decode(value, decoders) for name, value in attributes.items()}


def _parse_datetime(text: str) -> Any:
    """Read a timestamp as a category's key, with the nanoseconds that pandas wrote and `datetime` cannot hold."""
    kind, attoseconds = category_key(datetime.fromisoformat(text))
    nanoseconds = re.search(r"\.\d{6}(\d{3})", text)
    return kind, attoseconds + (int(nanoseconds[1]) * 10**9 if nanoseconds else 0)


def _levels(codes: Any) -> Any:
    """Convert a mapping from categories to codes to a list of keys. A sorted array of numbers stays as it is."""
    if not isinstance(codes, dict):
        return codes
    require(list(codes.values()) == list(range(len(codes))), "the codes of its categories must count up from 0")
    return list(map(category_key, codes))


def _reader(state: dict[str, Any]) -> dict[str, Any]:
    (metric, p), learned = state["_reader"]["metric"], state["_reader"]["_categories"]
    fields = {"metric": metric, "p": p}
    if "_columns" not in learned:
        return fields | ({"categories": list(map(_levels, learned["_codes"]))} if learned["_codes"] else {})
    columns = learned["_columns"]
    return fields | {
        "categories": [_levels(column["codes"]) for column in columns],
        "ordered": [column["ordered"] for column in columns],
        "column_lows": np.array([float(column["low"]) for column in columns]),
        "column_half_ranges": np.array([float(column["half_range"]) for column in columns]),
    }


def _neighbors(state: dict[str, Any]) -> dict[str, Any]:
    rows = state["_references"]
    return _reader(state) | {"training_rows": rows["_values"], "search": rows["_algorithm"]}


def _classifier(state: dict[str, Any]) -> dict[str, Any]:
    return _neighbors(state) | {"classes": state["_classes"], "class_codes": state["_targets"]}


def _regressor(state: dict[str, Any]) -> dict[str, Any]:
    return _neighbors(state) | {"targets": state["_targets"]}


def _medoids(state: dict[str, Any]) -> dict[str, Any]:
    """The commands left out `labels_`, and then only a lower bound on the number of rows is known."""
    fields = _reader(state) | {"medoid_rows": state["_references"]["_values"]}
    if "labels_" in state:
        return fields | {"n_samples": len(state["labels_"])}
    square = fields["metric"] == "precomputed"
    return fields | {"n_samples": state["n_features_in_"] if square else int(state["medoid_indices_"].max()) + 1}


def _min_max(state: dict[str, Any]) -> dict[str, Any]:
    origins, units, stretch, start, _ = state["_fitted"]
    return {"origins": origins, "units": units, "stretch": stretch, "start": start}


def _standard(state: dict[str, Any]) -> dict[str, Any]:
    spreads = state["_spreads"]
    weights = np.full(len(spreads["means"]), float(spreads["weight"]))
    return {"running_weights": weights, "running_means": spreads["means"], "running_deviations": spreads["deviations"]}


def _stumps(state: dict[str, Any]) -> dict[str, Any]:
    columns = list(zip(*state["estimators_"], strict=True))
    require(all(type(value) in (int, float) for column in columns for value in column), "its stumps must be numbers")
    return dict(zip(_STUMP_FIELDS, map(np.array, columns), strict=True))


_PRIVATE_STATE = {
    "AdaBoostClassifier": _stumps,
    "KMedoids": _medoids,
    "KNeighborsClassifier": _classifier,
    "KNeighborsRegressor": _regressor,
    "MinMaxScaler": _min_max,
    "NearestNeighbors": _neighbors,
    "StandardScaler": _standard,
}
