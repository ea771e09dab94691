"""The base of PCA and TruncatedSVD, which project rows onto components."""

from functools import partial
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator, Transformer
from gpuclust._base.validation import Matrix, as_matrix, as_rows
from gpuclust._data.stores import Store
from gpuclust.decomposition._projection import project_rows

IN_ANY_ORDER = partial(as_rows, any_order=True)


class Projector(ClassNamePrefixFeaturesOutMixin, Transformer, Estimator):  # type: ignore[misc]
    """A transformer that gives each row's coordinates along the `components_` that its subclass has found."""

    components_: Array

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._fitting(X) as (backend, matrix):
            self._fit(backend, matrix)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Find the components of X, and project X onto them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        array of shape (n_samples, n_components)
            The same as ``transform(X)``.
        """
        with self._fitting(X) as (backend, matrix):
            self._fit(backend, matrix)
            if not isinstance(matrix.values, Store):
                return to_input_type(self._transform(backend, matrix), X)
        return self.transform(X)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Project rows onto the components, in O(n_components) time for each stored value.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates. They are float32 if that holds the dtype of X exactly, and otherwise float64.
        """
        with self._applying(X, IN_ANY_ORDER) as (backend, matrix):
            return to_input_type(self._transform(backend, matrix), X)

    @blockwise
    def inverse_transform(self, X: Any) -> Array:
        """Map coordinates back to the original columns, in O(n_samples * n_features * n_components) time.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Coordinates along the components.

        Returns
        -------
        array of shape (n_samples, n_features)
            The rows that have these coordinates, and none along the components that were left out.
        """
        self._check_fitted()
        backend = resolve_backend(self.backend, X)
        with backend.active():
            matrix = as_matrix(X, backend)
            if matrix.values.shape[1] != self._n_features_out:
                raise ValueError(
                    f"X has {matrix.values.shape[1]} columns, but there are {self._n_features_out} components."
                )
            return to_input_type(project_rows(backend, matrix.values, None, *self._inverse()), X)

    def _fit(self, backend: Backend, matrix: Matrix) -> None:
        raise NotImplementedError

    def _transform(self, backend: Backend, matrix: Matrix) -> Array:
        raise NotImplementedError

    def _inverse(self) -> tuple[Array, Array | None]:
        """Return the rows that coordinates are multiplied by to undo `transform`, and any row that is then added."""
        raise NotImplementedError

    @staticmethod
    def _may_round(sizes: Array, matrix: Matrix) -> bool:
        """Say whether float32 arithmetic would leave enough digits to components of these descending sizes."""
        return bool(2**-40 < sizes[0] < 2**40 and matrix.magnitude < 2**40 and sizes[-1] > sizes[0] / 64)

    def _n_columns(self) -> int:
        return int(self.components_.shape[1])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
