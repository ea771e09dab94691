"""This module saves and loads estimators, and the results that join one to the preparation of a table."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.files import atomic_outputs
from gpuclust._persistence.model_file import estimator_named, read_model, write_model
from gpuclust.segmentation._preparer import TablePreparer
from gpuclust.segmentation._segmentation import Segmentation
from gpuclust.segmentation._table_classifier import TableClassifier


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a `Segmentation` to one file, whole or not at all.

    The file holds no pickle, and loads without a GPU and in every later release. It is about as large as the fitted
    attributes, and a neighbours model's file holds its training rows. A `random_state` that is a generator is saved as
    None.

    Parameters
    ----------
    model : estimator, Segmentation or TableClassifier
        One of gpuclust's own estimators, fitted, or a result.
    path : str or path-like
        The file to write. An existing file is replaced.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuclust import KMeans, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]]), path := pathlib.Path(folder, "model.gpuclust"))
    ...     load(path).predict([[2], [8]]).tolist()
    [0, 1]
    """
    if type(model) in (Segmentation, TableClassifier, TablePreparer):
        estimator, table = model._stored()
    elif type(model) is estimator_named(type(model).__name__):
        check_is_fitted(model)
        estimator, table = model, None
    else:
        raise TypeError(f"Only gpuclust's own estimators and results can be saved, not {type(model).__name__}.")
    with atomic_outputs(path) as (temporary,):
        write_model(temporary, estimator, table)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` or the command wrote, in this release or an earlier one.

    Every parameter and array is checked, in time and memory proportional to the file's size. A file that is damaged, or
    is from a newer release, raises a ValueError.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    estimator, Segmentation or TableClassifier
        What was saved. The model of ``gpuclust cluster`` is a `Segmentation`, and that of ``gpuclust classify`` is a
        `TableClassifier`. An estimator's `backend` is None, so it computes wherever its input lies.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuclust import StandardScaler, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(StandardScaler().fit([[1], [3]]), path := pathlib.Path(folder, "scaler.gpuclust"))
    ...     load(path).mean_.tolist()
    [2.0]
    """
    estimator, table = read_model(path)
    if table is None:
        return estimator
    try:
        if estimator is None:
            return TablePreparer._restored(table)
        return (TableClassifier if "classes" in table else Segmentation)._restored(estimator, table)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({str(error)[:300]}).") from None
