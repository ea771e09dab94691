"""This module defines the base class of every estimator, which starts each public call and declares what is saved."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from gpuclust._backend.arrays import Array, is_lazy, to_host
from gpuclust._backend.backend import Backend
from gpuclust._base.capabilities import Capabilities, backend_for, check_holdable, refuse_sparse
from gpuclust._base.fields import Count, Field, Labels, ListOf, Text
from gpuclust._base.validation import Matrix, as_matrix, as_rows, column_labels
from gpuclust._version import __version__

Converter = Callable[[Any, Backend], Matrix]
Fields = Mapping[str, Field]


class Transformer(TransformerMixin):  # type: ignore[misc]
    """This mixin tells scikit-learn that `transform` keeps float32 as float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Every estimator derives from this class.

    A subclass declares what it runs on with `@supports`, and what its model file holds in `_saved_fields`. A field that
    is named like a fitted attribute, or that names its `attribute`, is saved and restored as it is. The subclass
    handles any other field in `_to_fields` and `_from_fields`.
    """

    backend: str | None
    n_features_in_: int
    _column_labels: list[str] | None = None
    """These are a frame's column labels of any type, as text. scikit-learn checks only those that are strings."""
    _allows_nan: ClassVar[bool] = False
    _capabilities: ClassVar[Capabilities] = Capabilities()
    _saved_fields: ClassVar[Fields] = {
        "n_features_in_": Count("n_features"),
        "feature_names_in_": Labels("n_features", distinct=False, optional=True),
        "column_labels": ListOf(Text(), "n_features", attribute="_column_labels", nullable=True),
        "backend_": Text(),
        "kernels_": Text(("portable", "fused")),
    }

    def _check_parameters(self) -> Any:
        """Raise a ValueError for any parameter that is invalid whatever the data. `fit` and `load` both call this."""

    def _to_fields(self) -> dict[str, Any]:
        """Collect the saved fields that are attributes. A subclass adds any that it must work out."""
        attributes = {name: field.attribute or name for name, field in self._saved_fields.items()}
        return {
            name: getattr(self, attribute)
            for name, attribute in attributes.items()
            if attribute.startswith("_") or attribute.endswith("_")
            if hasattr(self, attribute)
        }

    def _from_fields(self, fields: dict[str, Any]) -> None:
        """Set the attributes from fields that have passed their own checks. A subclass checks how they fit together."""
        for name, value in fields.items():
            attribute = self._saved_fields[name].attribute or name
            if attribute.startswith("_") or attribute.endswith("_"):
                setattr(self, attribute, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._capabilities.sparse
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Compute any Dask array, such as `labels_`, whose graph would bring all of X into the pickle."""
        state = {name: to_host(value) if is_lazy(value) else value for name, value in vars(self).items()}
        return state | {"_gpuclust_version": __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if (version := self.__dict__.pop("_gpuclust_version", "of an unknown version")) != __version__:
            warnings.warn(
                f"This {type(self).__name__} was pickled by gpuclust {version}, and may not work in {__version__}. To "
                "move a model between versions, use gpuclust.save and gpuclust.load.",
                stacklevel=2,
            )

    @contextmanager
    def _fitting(self, X: Any, convert: Converter | None = None) -> Iterator[tuple[Backend, Matrix]]:
        """Yield the backend and the checked input of a fit, and record the columns if the fit succeeds."""
        backend = backend_for(self.backend, X)
        with backend.active():
            matrix = self._convert_input(X, backend, convert)
            columns = self._columns_of(X, matrix)
            yield backend, matrix
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(columns, backend_=backend.name, kernels_=backend.record.kernels)

    @contextmanager
    def _applying(
        self, X: Any, convert: Converter | None = None, names_optional: bool = False
    ) -> Iterator[tuple[Backend, Matrix]]:
        """Yield the backend and the checked input of a later call, which must have the fitted columns."""
        self._check_fitted()
        backend = backend_for(self.backend, X, self._kept_rows())
        with backend.active():
            named = hasattr(X, "columns")
            if named:
                self._check_names(X)
            matrix = self._convert_input(X, backend, convert)
            if (found := matrix.values.shape[1]) != (expected := self._n_columns()):
                raise ValueError(
                    f"X has {found} features, but {type(self).__name__} is expecting {expected} features as input."
                )
            if not named and not names_optional and hasattr(self, "feature_names_in_"):
                # This warns of the missing names.
                validate_data(self, matrix.values, reset=False, skip_check_array=True)
            yield backend, matrix

    def _check_fitted(self) -> None:
        if "backend_" not in self.__dict__:  # scikit-learn's own check builds the tags, which slows a small call.
            check_is_fitted(self)

    def _convert_input(self, X: Any, backend: Backend, convert: Converter | None) -> Matrix:
        if not self._capabilities.sparse:
            refuse_sparse(X, type(self).__name__)
        if self._capabilities.streams:
            return (convert or as_rows)(X, backend)
        check_holdable(X, backend, type(self).__name__)
        return (convert or as_matrix)(X, backend)

    def _kept_rows(self) -> Any:
        """Return what stands for the training rows in the choice of a backend, if the model searches among them."""
        return None

    def _can_run_blockwise(self) -> bool:
        """Say whether the fitted model can be sent to each block of its input."""
        return True

    def _n_columns(self) -> int:
        """Count the columns that the model expects. Subclasses read attributes that a user may have set by hand."""
        return self.n_features_in_

    def _check_names(self, frame: Any) -> None:
        labels, names = column_labels(frame), getattr(self, "feature_names_in_", None)
        # scikit-learn's check takes longer than a small call, and has nothing to say of the very same names.
        if names is None or not np.array_equal(np.asarray(frame.columns, object), names):
            validate_data(self, frame, reset=False, skip_check_array=True)
        if self._column_labels not in (None, labels):
            raise ValueError(
                f"X has the columns {labels}, but {type(self).__name__} was fitted on {self._column_labels}. "
                "Pass the same columns in the same order."
            )

    @staticmethod
    def _columns_of(X: Any, matrix: Matrix) -> dict[str, Any]:
        if not hasattr(X, "columns"):
            return {"n_features_in_": matrix.values.shape[1], "_column_labels": None}
        recorder = BaseEstimator()
        validate_data(recorder, X, skip_check_array=True)
        return {**vars(recorder), "_column_labels": column_labels(X)}


@contextmanager
def progress(verbose: Any, description: str, unit: str = " iterations") -> Iterator[Any]:
    """Yield a function that advances a progress bar. If `verbose` is None, only a long run on a terminal shows it."""
    if not verbose and verbose is not None:
        yield lambda: None
        return
    with tqdm(desc=description, unit=unit, **({} if verbose else {"disable": None, "delay": 1, "leave": False})) as bar:
        yield bar.update


def fitted(per_row: Array) -> Array:
    """Convert a result for each row to a fitted attribute, which is on the host unless it is a Dask array."""
    return per_row if is_lazy(per_row) else to_host(per_row)
