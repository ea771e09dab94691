"""This module saves a model with its preparation, and checks every part of one that is loaded."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._persistence.model_file import read_model, write_model
from gpuclust.segmentation._metrics import METRICS
from gpuclust.segmentation._models import Classifier, Segmenter
from gpuclust.segmentation._tables.preparing import Category, Number, Preparation


def save_model(path: Path, model: Segmenter | Classifier) -> None:
    """Write a model and the preparation of its columns to one file."""
    table = vars(model) | {"preparation": model.preparation and asdict(model.preparation)}
    estimator = table.pop("estimator")
    vars(estimator).pop("labels_", None)  # The labels are of no use for new rows, and as long as the table.
    write_model(path, estimator, table)


def load_model(path: Path) -> Segmenter | Classifier:
    """Read a file that `save_model` wrote, and raise ValueError if any part of it is not valid."""
    estimator, table = read_model(path)
    if table is None:
        raise ValueError(f"{path} was saved from Python, so it does not say how to prepare a table. Use gpuclust.load.")
    try:
        stored = table["preparation"]
        preparation = None if stored is None else _restore_preparation(stored, estimator.n_features_in_)
        if "classes" in table:
            return _check_classifier(Classifier(estimator, **table | {"preparation": preparation}))
        return _check_segmenter(Segmenter(estimator, **table | {"preparation": preparation}))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from None


def _restore_preparation(stored: dict[str, Any], n_features: int) -> Preparation:
    steps = [_check_category(Category(**s)) if "levels" in s else _check_number(Number(**s)) for s in stored["steps"]]
    preparation = replace(Preparation(**stored), steps=steps)
    width = sum(len(step.levels) + 1 if isinstance(step, Category) else 1 for step in steps)
    _require(width == n_features and _are_texts([step.name for step in steps]), "steps")
    _require(_are_texts(preparation.missing), "missing words")
    _require(preparation.decimal in (None, ".", ",") and preparation.blank in (None, "zero", "missing"), "options")
    return preparation


def _check_number(step: Number) -> Number:
    optional = [number for number in (step.code, step.shift) if number is not None]
    finite = [step.median, step.centre, step.unit, *step.usual, *optional]
    _require(all(type(number) in (int, float) for number in (*finite, *step.fences)), "numbers")
    _require(np.isfinite(np.array(finite, float)).all() and step.unit > 0 and len(step.usual) == 4, "numbers")
    low, high = map(float, step.fences)
    _require(low <= high and low < np.inf and high > -np.inf, "fences")
    _require(step.shift is None or step.usual[0] + step.shift > 0, "logarithms")
    _require(isinstance(step.symbol, str | None) and isinstance(step.dash_is_zero, bool | None), "units")
    return step


def _check_category(step: Category) -> Category:
    _require(_are_texts(step.levels) and len(step.levels) > 0 and isinstance(step.numeric, bool), "levels")
    _require(type(step.size) in (int, float) and 0 < step.size <= 1, "levels")
    return step


def _check_classifier(model: Classifier) -> Classifier:
    _require(_are_texts(model.classes) and _are_indices(model.estimator.classes_, len(model.classes)), "classes")
    _require(hasattr(model.estimator, "predict_proba"), "classes")
    return model


def _check_segmenter(model: Segmenter) -> Segmenter:
    estimator, k = model.estimator, len(model.numbers)
    if hasattr(estimator, "classes_"):
        _require(_are_indices(estimator.classes_, k), "segment numbers")
    else:
        _require(len(estimator.means_ if hasattr(estimator, "means_") else estimator.cluster_centers_) == k, "segments")
    _require(_are_indices(model.numbers, k) and model.metric in METRICS, "segments")
    _require(model.centers.shape == (k, estimator.n_features_in_) and model.centers.dtype.kind in "biuf", "centres")
    _require(np.isfinite(model.centers).all(), "centres")
    _require(model.limits.shape == (k,) and model.limits.dtype.kind == "f", "limits")
    return model


def _are_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def _are_indices(values: Any, length: int) -> bool:
    return bool(values.ndim == 1 and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < length)


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"its table's {part} are not valid")
