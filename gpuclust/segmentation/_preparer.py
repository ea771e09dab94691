"""This module offers the preparation of a table as a scikit-learn transformer."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array
from gpuclust._backend.parameters import check_choice
from gpuclust.segmentation._flags import keyword_errors
from gpuclust.segmentation._keywords import as_names, recipe_of
from gpuclust.segmentation._model_files import restore_as, restore_preparation
from gpuclust.segmentation._rows import Recipe, Rows, open_data, prepare_new_rows, prepare_rows
from gpuclust.segmentation._tables.frames import is_frame
from gpuclust.segmentation._tables.table import Options, Table

_LISTS = ("columns", "ignore", "categorical", "numeric")


class TablePreparer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turn a table of numbers, categories, dates and gaps into a matrix, as `segment` and the commands do.

    IDs, free text and constant columns are left out, missing numbers become the median, skewed amounts are logged and
    extreme values are pulled in. It runs on the CPU, in time and memory linear in the number of cells, and needs the
    `cli` extra.

    Parameters
    ----------
    purpose : {"cluster", "classify"}, default="cluster"
        For clustering, numbers are standardised and categories count by the patterns that they share. For classifying,
        numbers are scaled to 0..1 and every category is one-hot, so that two levels lie 1 apart.
    columns : str or list of str, optional
        The columns to use, whatever they look like. Categories among them are one-hot.
    ignore : str or list of str, optional
        The columns to leave out.
    categorical : str or list of str, optional
        The columns whose numbers are codes for categories.
    numeric : str or list of str, optional
        The columns that are measurements, whatever they look like. Dates become days before the latest.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine", "gower", "haversine"}, default="euclidean"
        The distance that the matrix is for. After "gower" use Manhattan distances. "haversine" gives radians.
    scale : {"standard", "minmax", "none"}, optional
        How to scale numbers, if not as `purpose` and `metric` imply.
    log : bool, default=True
        Whether to take logs of skewed amounts.
    codes : bool, optional
        Whether a repeated far-out number such as -999 means missing. By default only a sure one does.

    Attributes
    ----------
    decisions_ : dict
        What is done with each column, in words.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns seen in `fit`, if it was given a frame.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from gpuclust import KNeighborsClassifier
    >>> table = {"age": [21, 23, None, 61, 64, 66], "plan": ["a", "a", "a", "b", "b", "a"]}
    >>> model = make_pipeline(TablePreparer("classify"), KNeighborsClassifier(1)).fit(table, [0, 0, 0, 1, 1, 1])
    >>> model.predict({"plan": ["b"], "age": [60]}).tolist()
    [1]
    >>> model[0].decisions_["age"]
    '1 missing set to the median, scaled to 0..1'
    """

    def __init__(
        self,
        purpose: str = "cluster",
        *,
        columns: Any = None,
        ignore: Any = None,
        categorical: Any = None,
        numeric: Any = None,
        metric: str = "euclidean",
        scale: str | None = None,
        log: bool = True,
        codes: bool | None = None,
    ) -> None:
        self.purpose = purpose
        self.columns = columns
        self.ignore = ignore
        self.categorical = categorical
        self.numeric = numeric
        self.metric = metric
        self.scale = scale
        self.log = log
        self.codes = codes

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide how each column is prepared.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            A pandas, Polars or Arrow table, or an array, whose columns are then named x0, x1 and so on.
        y : None
            This is ignored.

        Returns
        -------
        TablePreparer
            This transformer, fitted.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Decide how each column is prepared, and prepare these rows.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The table, as for `fit`.
        y : None
            This is ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The prepared rows. A large table comes out as float32.
        """
        return self._fit(X).matrix

    def transform(self, X: Any) -> Array:
        """Prepare new rows as the first were prepared. A column that is unlike the first table's gets a warning.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The table. A frame's columns are matched by name, and extra ones are ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The prepared rows. A large table comes out as float32.
        """
        check_is_fitted(self)
        if getattr(X, "ndim", 0) == 2 and not is_frame(X) and X.shape[1] != self.n_features_in_:
            expected = f"TablePreparer is expecting {self.n_features_in_} features as input"
            raise ValueError(f"X has {X.shape[1]} features, but {expected}.")
        with keyword_errors():
            return prepare_new_rows(X, Options(), self._preparation, self.metric).matrix

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of the matrix.

        Parameters
        ----------
        input_features : array-like of str, optional
            This is ignored, since the columns are known by the names that they had in `fit`.

        Returns
        -------
        ndarray of shape (n_features_out,)
            A number's own name, "column: level" for a one-hot level, and "pattern 1" and so on.
        """
        check_is_fitted(self)
        return np.array(self._preparation.output_names(), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _recipe(self) -> Recipe:
        for_classifier = check_choice("purpose", self.purpose, ("cluster", "classify")) == "classify"
        named, switches = [*(getattr(self, name) for name in _LISTS), None], {"log": self.log, "codes": self.codes}
        return recipe_of(named, self.metric, self.scale, **switches, coordinates=True, for_classifier=for_classifier)

    def _fit(self, X: Any) -> Rows:
        with keyword_errors():
            if not isinstance(table := open_data(X, Options(), as_table=True), Table):
                raise ValueError(f"{X} holds vectors, which need no preparation.")
            rows = prepare_rows(table, self._recipe())
        assert rows.preparation
        self._remember(rows.preparation, rows.decisions, is_frame(X))
        return rows

    def _remember(self, preparation: Any, decisions: dict[str, str], has_names: bool) -> None:
        self._preparation, self.decisions_, self.n_features_in_ = preparation, decisions, len(decisions)
        self.__dict__.pop("feature_names_in_", None)
        if has_names:
            self.feature_names_in_ = np.array(list(decisions), object)

    def _stored(self) -> tuple[None, dict[str, Any]]:
        check_is_fitted(self)
        parameters = self.get_params() | {name: as_names(getattr(self, name)) or None for name in _LISTS}
        table = {"parameters": parameters, "preparation": asdict(self._preparation), "decisions": self.decisions_}
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        return None, table | {"has_names": hasattr(self, "feature_names_in_"), "output": output}

    @classmethod
    def _restored(cls, table: dict[str, Any]) -> "TablePreparer":
        (preparer := cls(**table["parameters"]))._recipe()
        decisions, has_names = restore_as(dict[str, str], table["decisions"]), restore_as(bool, table["has_names"])
        preparer._remember(restore_preparation(table["preparation"]), decisions, has_names)
        if table["output"] is not None:
            preparer.set_output(transform=check_choice("output", table["output"], ("default", "pandas", "polars")))
        return preparer
