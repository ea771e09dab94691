"""This module converts a model and its preparation to the plain data of a model file, and checks what comes back."""

import copy
import dataclasses
from dataclasses import asdict, replace
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from gpuclust.segmentation._choices import METRICS
from gpuclust.segmentation._models import NOISE, Classifier, Segmenter
from gpuclust.segmentation._tables.dates import DATE_FORMATS
from gpuclust.segmentation._tables.preparing import Category, Number, Preparation
from gpuclust.segmentation._text.documents import TextModel
from gpuclust.segmentation._text.vocabulary import Vocabulary


def stored_model(model: Segmenter | Classifier) -> tuple[Any, dict[str, Any]]:
    """Return the estimator of a model file, and its table."""
    table: dict[str, Any] = vars(model) | {"preparation": model.preparation and asdict(model.preparation)}
    if isinstance(model, Segmenter):
        table["text"] = model.text and asdict(model.text)
    estimator = copy.copy(table.pop("estimator"))
    if "labels_" in estimator._saved_fields and estimator._saved_fields["labels_"].optional:
        vars(estimator).pop("labels_", None)  # The labels are of no use for new rows, and as long as the table.
    return estimator, table


def restore_model(estimator: Any, table: dict[str, Any]) -> Segmenter | Classifier:
    """Undo `stored_model`, and raise an exception if any part is not valid."""
    preparation = None if table["preparation"] is None else restore_preparation(table["preparation"])
    require(preparation is None or len(preparation.output_names()) == estimator.n_features_in_, "steps")
    table = table | {"preparation": preparation}
    if "classes" in table:
        return _check_classifier(Classifier(estimator, **table))
    model = _check_segmenter(Segmenter(estimator, **table))
    require(isinstance(model.vector_column, str | None), "vectors")
    return model if model.text is None else replace(model, text=_restore_text(table["text"], model))


def _restore_text(stored: dict[str, Any], model: Segmenter) -> TextModel:
    text = replace(TextModel(**stored), vocabulary=Vocabulary(**stored["vocabulary"]))
    words, idf, k = text.vocabulary.words, text.vocabulary.idf, len(model.numbers)
    require(_are_texts(text.columns) and text.columns and _are_texts(text.missing), "texts")
    require(type(text.lines) is bool, "options")
    require(_are_texts(words) and all(words) and _is_matrix(idf[None], 1) and idf.shape == (len(words),), "words")
    require(idf.min() >= 1 and model.preparation is None, "words")
    if text.centers is None:
        require(len(words) == model.estimator.n_features_in_ and model.metric == "cosine", "words")
    else:
        require(_is_matrix(text.centers, k) and text.centers.shape[1] == len(words), "centres")
    require(text.agreement is None or (type(text.agreement) is float and 0 <= text.agreement <= 1), "texts")
    return text


def restore_preparation(stored: dict[str, Any]) -> Preparation:
    """Rebuild a preparation, and raise an exception if any part is not valid."""
    steps = [_check_category(Category(**s)) if "levels" in s else _check_number(Number(**s)) for s in stored["steps"]]
    preparation = replace(Preparation(**stored), steps=steps)
    widths = {step.scores.shape[1] for step in steps if isinstance(step, Category) and step.scores is not None}
    require(steps and len(widths) < 2 and _are_texts([step.name for step in steps]), "steps")
    require(_are_texts(preparation.missing), "missing words")
    require(preparation.decimal in (None, ".", ",") and preparation.blank in (None, "zero", "missing"), "options")
    return preparation


def restore_as(kind: Any, value: Any) -> Any:
    """Rebuild what `dataclasses.asdict` flattened, and raise an exception unless it has the annotated types."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None and NoneType in parts else restore_as(parts[0], value)
    require(type(value) is (dict if dataclasses.is_dataclass(kind) else origin or kind), "descriptions")
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: restore_as(hints[name], member) for name, member in value.items()})
    if origin is dict:
        return {restore_as(parts[0], key): restore_as(parts[1], member) for key, member in value.items()}
    if origin is tuple:
        return tuple(restore_as(part, member) for part, member in zip(parts, value, strict=True))
    return [restore_as(parts[0], member) for member in value] if origin is list else value


def _check_number(step: Number) -> Number:
    optional = [number for number in (step.code, step.shift, step.latest, step.meridian) if number is not None]
    finite = [step.median, step.centre, step.unit, *step.usual, *optional]
    require(all(type(number) in (int, float) for number in (*finite, *step.fences)), "numbers")
    require(np.isfinite(np.array(finite, float)).all() and step.unit > 0 and len(step.usual) == 4, "numbers")
    low, high = map(float, step.fences)
    require(low <= high and low < np.inf and high > -np.inf, "fences")
    require(step.shift is None or step.usual[0] + step.shift > 0, "logarithms")
    require(isinstance(step.symbol, str | None) and isinstance(step.dash_is_zero, bool | None), "units")
    require(step.date_format in (None, *DATE_FORMATS), "dates")
    return step


def _check_category(step: Category) -> Category:
    require(_are_texts(step.levels) and len(step.levels) > 0 and isinstance(step.numeric, bool), "levels")
    require(type(step.size) in (int, float) and 0 < step.size <= 1, "levels")
    require(step.scores is None or _is_matrix(step.scores, len(step.levels)), "patterns")
    return step


def _check_classifier(model: Classifier) -> Classifier:
    require(_are_texts(model.classes) and are_indices(model.estimator.classes_, len(model.classes)), "classes")
    require(hasattr(model.estimator, "predict_proba"), "classes")
    if (curves := model.calibration) is not None:
        require(isinstance(curves, list) and len(curves) == len(model.estimator.classes_), "calibration curves")
        require(all(_is_matrix(each, 2) and (each[1] > 0).all() for each in curves), "calibration curves")
    return model


def _check_segmenter(model: Segmenter) -> Segmenter:
    estimator, k = model.estimator, len(model.numbers)
    if hasattr(estimator, "classes_"):
        require(are_indices(estimator.classes_, k), "segment numbers")
    elif hasattr(estimator, "min_samples"):
        require(are_indices(estimator.labels_, k, NOISE), "segment numbers")
    else:
        require(len(estimator.means_ if hasattr(estimator, "means_") else estimator.cluster_centers_) == k, "segments")
    require(are_indices(model.numbers, k) and model.metric in METRICS, "segments")
    require(model.centers.shape == (k, estimator.n_features_in_) and model.centers.dtype.kind in "biuf", "centres")
    require(np.isfinite(model.centers).all(), "centres")
    require(model.limits.shape == (k,) and model.limits.dtype.kind == "f", "limits")
    return model


def _is_matrix(values: Any, n_rows: int) -> bool:
    has_shape = values.ndim == 2 and len(values) == n_rows and values.size
    return bool(has_shape and values.dtype.kind == "f" and (np.abs(values) < 1e30).all())


def _are_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def are_indices(values: Any, length: int, least: int = 0) -> bool:
    """Tell whether an array holds integers from `least` to `length` - 1."""
    return bool(values.ndim == 1 and values.dtype.kind in "iu" and least <= values.min() <= values.max() < length)


def require(condition: object, part: str) -> None:
    """Raise a ValueError that names the damaged part, unless the condition holds."""
    if not condition:
        raise ValueError(f"its table's {part} are not valid")
