"""What every estimator does at the start of a public call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from gpuclust._backend.arrays import Array, is_lazy, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import check_holdable, streams
from gpuclust._base.validation import Matrix, as_matrix, as_rows, column_labels

Converter = Callable[[Any, Backend], Matrix]


class Transformer(TransformerMixin):  # type: ignore[misc]
    """`transform` keeps float32 as float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Estimator(BaseEstimator):  # type: ignore[misc]
    backend: str | None
    n_features_in_: int

    @contextmanager
    def _fitting(self, X: Any, convert: Converter | None = None) -> Iterator[tuple[Backend, Matrix]]:
        """The call's backend and its checked input. The columns are recorded only if the fit succeeds."""
        backend = resolve_backend(self.backend, X)
        with backend.active():
            matrix = self._converted(X, backend, convert)
            columns = self._columns_of(X, matrix)
            yield backend, matrix
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(columns, backend_=backend.name, kernels_=backend.record.kernels)

    @contextmanager
    def _applying(
        self, X: Any, convert: Converter | None = None, names_optional: bool = False
    ) -> Iterator[tuple[Backend, Matrix]]:
        """The call's backend and its checked input, whose columns must be those seen in `fit`."""
        self._check_fitted()
        backend = resolve_backend(self.backend, X)
        with backend.active():
            named = hasattr(X, "columns")
            if named:
                self._check_names(X)
            matrix = self._converted(X, backend, convert)
            if (found := matrix.values.shape[1]) != (expected := self._n_columns()):
                raise ValueError(
                    f"X has {found} features, but {type(self).__name__} is expecting {expected} features as input."
                )
            if not named and not names_optional and hasattr(self, "feature_names_in_"):
                validate_data(self, matrix.values, reset=False, skip_check_array=True)  # warns
            yield backend, matrix

    def _check_fitted(self) -> None:
        if "backend_" not in self.__dict__:  # scikit-learn's own check builds the tags, which costs a small call dearly
            check_is_fitted(self)

    def _converted(self, X: Any, backend: Backend, convert: Converter | None) -> Matrix:
        if streams(self):
            return (convert or as_rows)(X, backend)
        check_holdable(X, backend, type(self).__name__)
        return (convert or as_matrix)(X, backend)

    def _travels(self) -> bool:
        """Whether the fitted model is small enough to go to each block of its input."""
        return True

    def _n_columns(self) -> int:
        """From the attributes that are computed with, which a user may have set by hand."""
        return self.n_features_in_

    def _check_names(self, frame: Any) -> None:
        validate_data(self, frame, reset=False, skip_check_array=True)
        if self._column_labels not in (None, labels := column_labels(frame)):
            raise ValueError(
                f"X has the columns {labels}, but {type(self).__name__} was fitted on {self._column_labels}. "
                "Pass the same columns in the same order."
            )

    _column_labels: list[str] | None = None
    """A frame's labels, whatever their type; scikit-learn checks only those that are strings."""

    @staticmethod
    def _columns_of(X: Any, matrix: Matrix) -> dict[str, Any]:
        if not hasattr(X, "columns"):
            return {"n_features_in_": matrix.values.shape[1], "_column_labels": None}
        recorder = BaseEstimator()
        validate_data(recorder, X, skip_check_array=True)
        return {**vars(recorder), "_column_labels": column_labels(X)}


@contextmanager
def progress(verbose: Any, description: str, unit: str = " iterations") -> Iterator[Any]:
    """A function that advances a bar on standard error if `verbose`; if None, only in a long run on a terminal."""
    if not verbose and verbose is not None:
        yield lambda: None
        return
    with tqdm(desc=description, unit=unit, **({} if verbose else {"disable": None, "delay": 1, "leave": False})) as bar:
        yield bar.update


def fitted(per_row: Array) -> Array:
    """As a fitted attribute: on the host, unless it is lazy."""
    return per_row if is_lazy(per_row) else to_host(per_row)
