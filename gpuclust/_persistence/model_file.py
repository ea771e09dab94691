"""Model files: a ZIP of a JSON manifest and .npy arrays, which runs no code when read. See docs/model-files.md."""

import io
import json
import math
import os
import zipfile
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust import cluster, decomposition, ensemble, mixture, neighbors, preprocessing
from gpuclust._backend.arrays import is_lazy, to_host
from gpuclust._backend.files import atomic_outputs
from gpuclust._base.categories import Categories
from gpuclust._base.estimator import Estimator
from gpuclust._base.gower_columns import Column, MixedColumns
from gpuclust._base.metric_input import MetricInput
from gpuclust._primitives.columns import Spreads
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust._version import __version__
from gpuclust.ensemble._stumps import Stump
from gpuclust.neighbors._index import NeighborIndex
from gpuclust.preprocessing._scalers import Affine

VERSION = 1
_PARTS: dict[str, Any] = {
    "categories": Categories,
    "column": Column,
    "columns": MixedColumns,
    "reader": MetricInput,
    "rows": NeighborIndex,
    "spreads": Spreads,
}
_RECORDS: dict[str, Any] = {"affine": Affine, "stump": Stump}
_ESTIMATORS = {
    name: kind
    for package in (cluster, decomposition, ensemble, mixture, neighbors, preprocessing)
    for name, kind in vars(package).items()
    if name in package.__all__
}
_MANIFEST = "manifest.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file, whole or not at all. It holds no pickle, and loads without a GPU.

    A neighbours model's file holds its training rows. A `random_state` that is a generator is saved as None.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuclust import KMeans
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]]), path := pathlib.Path(folder, "model.gpuclust"))
    ...     load(path).predict([[2], [8]]).tolist()
    [0, 1]
    """
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(f"Only gpuclust's own estimators can be saved, not {type(model).__name__}.")
    check_is_fitted(model)
    with atomic_outputs(path) as (draft,):
        write_model(draft, model, None)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. Its `backend` is None, so it computes wherever its input lies."""
    model, table = read_model(path)
    if table is not None:
        raise ValueError(f"{path} also prepares a table's columns, so use it with: gpuclust predict {path} FILE")
    return model


def write_model(path: str | os.PathLike[str], model: Any, table: Any) -> None:
    arrays: list[Any] = []
    manifest = {"format": "gpuclust", "version": VERSION, "written_by": __version__}
    manifest |= {"estimator": _encoded(model, arrays), "table": _encoded(table, arrays)}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read_model(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """The estimator, and what the command line stored with it, if anything."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(_member(archive, _MANIFEST))
                if manifest["format"] != "gpuclust":
                    raise ValueError("it is in another format")
                if manifest["version"] <= VERSION:
                    if not isinstance(model := _decoded(manifest["estimator"], archive), Estimator):
                        raise ValueError("it holds no estimator")
                    return model, _decoded(manifest["table"], archive)
        except Exception as error:  # damage can surface as almost anything
            raise ValueError(f"{path} is not a gpuclust model, or is damaged ({error}).") from None
    raise ValueError(
        f"{path} is in format {manifest['version']}, which is newer than this gpuclust reads. Upgrade gpuclust."
    )


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Checked against its CRC. Nothing is compressed, so nothing read is larger than the file."""
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)


def _encoded(value: Any, arrays: list[Any]) -> Any:
    """JSON's own values and lists stand for themselves, and anything else is an object with one key."""

    def each(values: Any) -> list[Any]:
        return [_encoded(member, arrays) for member in values]

    def fields(named: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(named, each(named.values()), strict=True))

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, Estimator):
        state = {
            name: member
            for name, member in vars(value).items()
            if name == "_sklearn_output_config" or not name.startswith("_sklearn")
        }
        if isinstance(state.get("random_state"), np.random.Generator | np.random.RandomState):
            state["random_state"] = None
        return {"estimator": [type(value).__name__, fields(state | {"backend": None})]}
    if isinstance(value, NeighborIndex) and not value.held:
        raise ValueError(
            "This model only refers to its training rows, so it cannot be saved. Fit it on an array in memory."
        )
    for tag, kind in _PARTS.items():
        if type(value) is kind:
            return {tag: fields(value.__getstate__())}
    for tag, kind in (_RECORDS | {"tuple": tuple}).items():
        if type(value) is kind:
            return {tag: each(value)}
    if isinstance(value, list | dict):
        return each(value) if isinstance(value, list) else {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, Metric):
        return {"metric": each([value.name, value.p])}
    if isinstance(value, float | date | timedelta):
        kind = next(kind for kind in (float, datetime, date, timedelta) if isinstance(value, kind))
        return {kind.__name__: value.total_seconds() if isinstance(value, timedelta) else str(value)}
    if not (hasattr(value, "shape") or is_lazy(value)):
        raise ValueError(f"{value!r} cannot be saved: a model file holds only numbers, text, dates and arrays.")
    array = to_host(value)
    if array.dtype.kind in "OT":
        return {"objects": [list(array.shape), each(array.ravel().tolist())]}
    arrays.append(array)
    return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}


def _decoded(value: Any, archive: zipfile.ZipFile) -> Any:
    def restored(kind: Any, fields: dict[str, Any]) -> Any:
        instance = object.__new__(kind)
        vars(instance).update({name: _decoded(member, archive) for name, member in fields.items()})
        return instance

    if not isinstance(value, dict):
        return [_decoded(member, archive) for member in value] if isinstance(value, list) else value
    ((tag, content),) = value.items()
    if tag == "estimator":
        if content[0] not in _ESTIMATORS:
            raise ValueError(f"there is no estimator {content[0]!r}")
        return restored(_ESTIMATORS[content[0]], content[1])
    if tag in _PARTS:
        return restored(_PARTS[tag], content)
    if tag in ("array", "scalar"):
        array = np.load(io.BytesIO(_member(archive, f"{int(content)}.npy")), allow_pickle=False)
        return array if tag == "array" else array[()]
    content = _decoded(content, archive)
    if tag == "objects":
        return np.fromiter(content[1], object).reshape(content[0])
    if tag in _RECORDS:
        return _RECORDS[tag](*content)
    plain: dict[str, Any] = {
        "tuple": tuple,
        "dict": dict,
        "float": float,
        "date": date.fromisoformat,
        "datetime": datetime.fromisoformat,
        "timedelta": lambda seconds: timedelta(seconds=seconds),
        "metric": lambda parts: metric_named(*parts),
    }
    return plain[tag](content)
