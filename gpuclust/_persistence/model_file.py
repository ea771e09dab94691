"""Saving and loading estimators by the fields that they declare. Reading a file runs no code from it."""

import inspect
import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import gpuclust
from gpuclust._backend.arrays import Array
from gpuclust._backend.files import atomic_outputs
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.estimator import Estimator
from gpuclust._base.fields import check_fields, require
from gpuclust._persistence import version_1
from gpuclust._persistence.archive import ArchiveReader, write_archive
from gpuclust._persistence.encoding import decode, decoders_for, encode
from gpuclust._version import __version__

VERSION = 2


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file, whole or not at all.

    The file holds no pickle, and loads without a GPU and in every later release. It is about as large as the fitted
    attributes, and a neighbours model's file holds its training rows. A `random_state` that is a generator is saved as
    None.

    Parameters
    ----------
    model : estimator
        One of gpuclust's own estimators, fitted.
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
    if type(model) is not _estimator_named(type(model).__name__):
        raise TypeError(f"Only gpuclust's own estimators can be saved, not {type(model).__name__}.")
    check_is_fitted(model)
    with atomic_outputs(path) as (temporary,):
        write_model(temporary, model, None)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Every parameter and array is checked, in time and memory proportional to the file's size. A file that is damaged, or
    is from a newer release, raises a ValueError.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    estimator
        The fitted estimator. Its `backend` is None, so it computes wherever its input lies.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuclust import StandardScaler, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(StandardScaler().fit([[1], [3]]), path := pathlib.Path(folder, "scaler.gpuclust"))
    ...     load(path).mean_.tolist()
    [2.0]
    """
    model, table = read_model(path)
    if table is not None:
        raise ValueError(f"{path} also prepares a table's columns, so use it with: gpuclust predict {path} FILE")
    return model


def write_model(path: str | os.PathLike[str], model: Any, table: Any) -> None:
    """Write an estimator, and with it `table`, which is plain data for the commands or None."""
    try:
        saved = _describe(model)
        _build(saved)  # A file that `load` would refuse is never written.
    except (ValueError, AttributeError) as error:
        raise ValueError(f"This {type(model).__name__} cannot be saved: {str(error).removesuffix('.')}.") from None
    arrays: list[Array] = []
    for part in ("parameters", "fields"):
        saved[part] = {name: encode(value, arrays) for name, value in saved[part].items()}
    header = {"format": "gpuclust", "version": VERSION, "written_by": __version__}
    write_archive(path, header | saved | {"table": encode(table, arrays)}, arrays)


def read_model(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Read an estimator, and the `table` that was written with it. The caller must check the table."""
    with open(path, "rb") as file:
        try:
            archive = ArchiveReader(file)
            manifest, decoders = archive.manifest(), decoders_for(archive.array)
            require(manifest["format"] == "gpuclust", "it is in another format")
            if (version := check_integer("version", manifest["version"])) <= VERSION:
                if version == 1:
                    saved = version_1.migrate(manifest["estimator"], decoders, _estimator_named)
                else:
                    saved = {"estimator": manifest["estimator"], "output": manifest["output"]}
                    for part in ("parameters", "fields"):
                        saved[part] = {name: decode(value, decoders) for name, value in manifest[part].items()}
                return _build(saved), decode(manifest["table"], decoders)
        except Exception as error:  # Damage can surface as almost any exception.
            fault = f"{error} is missing" if isinstance(error, KeyError) else str(error).removesuffix(".")
            raise ValueError(f"{path} is not a gpuclust model, or is damaged ({fault[:300]}).") from None
    raise ValueError(f"{path} is in format {version}, which is newer than this gpuclust reads. Upgrade gpuclust.")


def _estimator_named(name: Any) -> Any:
    """Look up a public estimator class, or return None."""
    kind = getattr(gpuclust, name, None) if isinstance(name, str) and name[:1].isupper() else None
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) else None


def _describe(model: Any) -> dict[str, Any]:
    """Collect what the manifest says about an estimator, before it is encoded."""
    parameters, declared = model.get_params(deep=False), model._saved_fields
    del parameters["backend"]
    if isinstance(parameters.get("random_state"), np.random.Generator | np.random.RandomState):
        parameters["random_state"] = None
    fields = {
        name: None if value is None else declared[name].prepare(value) for name, value in model._to_fields().items()
    }
    output = getattr(model, "_sklearn_output_config", {}).get("transform")
    return {"estimator": type(model).__name__, "parameters": parameters, "fields": fields, "output": output}


def _build(saved: dict[str, Any]) -> Any:
    """Check a decoded manifest and make its estimator. A parameter that the manifest lacks takes its default."""
    kind = _estimator_named(saved["estimator"])
    require(kind is not None, f"there is no estimator {saved['estimator']!r}")
    model = kind(**saved["parameters"], backend=None)
    _check_common_parameters(model)
    model._check_parameters()
    check_fields(kind._saved_fields, saved["fields"])
    model._from_fields(saved["fields"])
    if saved["output"] is not None:
        model.set_output(transform=check_choice("output", saved["output"], ("default", "pandas", "polars")))
    return model


def _check_common_parameters(model: Any) -> None:
    """Check the seed and the switches, which estimators use without checking them first."""
    if getattr(model, "random_state", None) is not None:
        check_integer("random_state", model.random_state, 0)
    for name, parameter in inspect.signature(type(model)).parameters.items():
        if isinstance(parameter.default, bool):
            value = getattr(model, name)
            require(value is None or isinstance(value, int | str | np.generic), f"{name} must be True or False")
