"""This module checks class labels and regression targets, on any device."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from gpuclust._backend.arrays import Array, is_sparse, to_host, to_input_type
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.categories import distinct_codes
from gpuclust._base.validation import as_matrix, as_weights, refuse_sparse_or_masked


def host_labels(labels: Any, name: str = "y") -> Array:
    """Bring labels to the host. Text of NumPy's StringDType becomes objects, which other libraries understand."""
    if is_sparse(labels):
        refuse_sparse_or_masked(labels, name)
    array = to_host(labels)
    return array.astype(object) if array.dtype.kind == "T" else array


def as_classes(y: Any, n_rows: int) -> tuple[list[Array], Array]:
    """Find the sorted classes of each output, and each label's position among them, of shape (n_rows, n_outputs)."""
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
    """Check regression targets, and copy them to float64 of shape (n_rows, n_outputs)."""
    return as_matrix(_as_columns(y, n_rows), resolve_backend("numpy", None), "y").values.astype(np.float64)


def labels_to_input_type(labels: Array, X: Any) -> Array:
    """Convert host labels to the array type of `X`, unless they are text or dates, which only NumPy holds."""
    return to_input_type(labels, X) if labels.dtype.kind in "biuf" else labels


def aligned_targets(predicted: Array, y: Any, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    """Bring the true and the predicted targets, each of shape (n_rows, n_outputs), and the weights to the host."""
    predicted, truth = to_host(predicted), host_labels(y)
    if truth.shape[:1] != predicted.shape[:1] or truth.size != predicted.size:
        raise ValueError(f"y must have shape {predicted.shape}, got {truth.shape}.")
    if truth.dtype.kind == "f":
        as_numbers(truth, len(truth))  # This refuses NaN.
    weights = as_weights(sample_weight, len(truth), resolve_backend("numpy", None)).values
    return truth.reshape(len(truth), -1), predicted.reshape(len(truth), -1), weights


def accuracy_of(predicted: Array, y: Any, sample_weight: Any) -> float:
    """Compute the weighted share of rows whose labels are all predicted correctly."""
    truth, predicted, weights = aligned_targets(predicted, y, sample_weight)
    if isinstance(truth.flat[0], str) != isinstance(predicted.flat[0], str):
        raise ValueError("y and the training labels must both be strings or both be numbers.")
    return float(np.average((truth == predicted).all(axis=1), weights=weights))


def _as_columns(y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    refuse_sparse_or_masked(y, "y")
    array = host_labels(y)
    if array.dtype.kind == "U" and not hasattr(y, "dtype") and not (np.asarray(y, object) == array).all():
        array = np.asarray(y, object)  # NumPy had turned numbers or NaN into text.
    if array.ndim not in (1, 2) or len(array) != n_rows or not array.size:
        raise ValueError(
            f"y must have one label or row of labels for each of the {n_rows} rows, got shape {array.shape}."
        )
    return array.reshape(n_rows, -1)
