"""Checking `y`, wherever it lies."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.categories import distinct_codes
from gpuclust._base.validation import as_matrix, as_weights, refuse_sparse_or_masked


def as_classes(y: Any, n_rows: int) -> tuple[list[Array], Array]:
    """For each output its sorted classes, and (n_rows, n_outputs) positions among them."""
    columns = _as_columns(y, n_rows)
    if columns.shape[1] == 1 and np.ndim(to_host(y)) == 2:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    if columns.dtype.kind == "f":
        as_numbers(columns, n_rows)
    classes, codes = [], np.empty(columns.shape, np.int32)
    for output, column in enumerate(columns.T):
        try:
            found, codes[:, output] = distinct_codes(column)
        except TypeError:
            raise ValueError("y mixes kinds of label, or has missing ones. Use all strings or all numbers.") from None
        check_classification_targets(np.repeat(found, 3))
        classes.append(found)
    return classes, codes


def as_numbers(y: Any, n_rows: int) -> Array:
    """A float64 copy of shape (n_rows, n_outputs)."""
    return as_matrix(_as_columns(y, n_rows), resolve_backend("numpy", None), "y").values.astype(np.float64)


def labels_to_input_type(labels: Array, X: Any) -> Array:
    """Host labels with the array type of `X`, unless they are text, which only NumPy holds."""
    return to_input_type(labels, X) if labels.dtype.kind in "biuf" else labels


def beside_truth(predicted: Array, y: Any, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    """True and predicted targets, each (n_rows, n_outputs), and the weights, all on the host."""
    predicted, truth = to_host(predicted), to_host(y)
    if truth.shape[:1] != predicted.shape[:1] or truth.size != predicted.size:
        raise ValueError(f"y must have shape {predicted.shape}, got {truth.shape}.")
    if truth.dtype.kind == "f":
        as_numbers(truth, len(truth))  # refuses NaN
    weights = as_weights(sample_weight, len(truth), resolve_backend("numpy", None)).values
    return truth.reshape(len(truth), -1), predicted.reshape(len(truth), -1), weights


def accuracy_of(predicted: Array, y: Any, sample_weight: Any) -> float:
    truth, predicted, weights = beside_truth(predicted, y, sample_weight)
    if isinstance(truth.flat[0], str) != isinstance(predicted.flat[0], str):
        raise ValueError("y and the training labels must both be strings or both be numbers.")
    return float(np.average((truth == predicted).all(axis=1), weights=weights))


def _as_columns(y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    refuse_sparse_or_masked(y, "y")
    array = to_host(y)
    if array.dtype.kind == "U" and not hasattr(y, "dtype") and not (np.asarray(y, object) == array).all():
        array = np.asarray(y, object)  # NumPy turned numbers or NaN into text
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(
            f"y must have one label or row of labels for each of the {n_rows} rows, got shape {array.shape}."
        )
    return array.reshape(n_rows, -1)
