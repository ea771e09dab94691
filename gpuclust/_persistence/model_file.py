"""Saving and loading estimators by the fields that they declare. Reading a file runs no code from it."""

import inspect
import os
from importlib import import_module
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.estimator import Estimator
from gpuclust._base.fields import check_fields, require
from gpuclust._persistence import version_1
from gpuclust._persistence.archive import ArchiveReader, write_archive
from gpuclust._persistence.encoding import decode, decoders_for, encode
from gpuclust._version import __version__

VERSION = 2


def write_model(path: str | os.PathLike[str], model: Any, table: Any) -> None:
    """Write an estimator, and with it `table`, which is plain data or None. A table may also stand alone."""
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
                    saved = version_1.migrate(manifest["estimator"], decoders, estimator_named)
                else:
                    saved = {"estimator": manifest["estimator"], "output": manifest["output"]}
                    for part in ("parameters", "fields"):
                        saved[part] = {name: decode(value, decoders) for name, value in manifest[part].items()}
                require(saved["estimator"] or manifest["table"], "it holds no estimator")
                return _build(saved), decode(manifest["table"], decoders)
        except Exception as error:  # Damage can surface as almost any exception.
            fault = f"{error} is missing" if isinstance(error, KeyError) else str(error).removesuffix(".")
            raise ValueError(f"{path} is not a gpuclust model, or is damaged ({fault[:300]}).") from None
    raise ValueError(f"{path} is in format {version}, which is newer than this gpuclust reads. Upgrade gpuclust.")


def estimator_named(name: Any) -> Any:
    """Look up a public estimator class, or return None."""
    kind = getattr(import_module("gpuclust"), name, None) if isinstance(name, str) and name[:1].isupper() else None
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) else None


def _describe(model: Any) -> dict[str, Any]:
    """Collect what the manifest says about an estimator, before it is encoded."""
    if model is None:
        return {"estimator": None, "parameters": {}, "fields": {}, "output": None}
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
    if saved["estimator"] is None:
        return None
    kind = estimator_named(saved["estimator"])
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
