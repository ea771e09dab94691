"""This module defines what `load` returns for a model of `gpuclust classify`."""

from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._flags import keyword_errors
from gpuclust.segmentation._keywords import reading_options
from gpuclust.segmentation._model_files import restore_model, stored_model
from gpuclust.segmentation._models import Classifier
from gpuclust.segmentation._rows import Rows, prepare_new_rows


@dataclass(eq=False, repr=False)
class TableClassifier:
    r"""A model that ``gpuclust classify`` wrote, as `load` returns it.

    To fit a classifier of tables in Python, put a `TablePreparer` before one in a pipeline.

    Parameters
    ----------
    _model : object
        The estimator, the preparation of its columns and the calibration of its probabilities.

    Examples
    --------
    >>> import pathlib, subprocess, sys, tempfile
    >>> from gpuclust import load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "t.csv").write_text("x,y\n" + "".join(f"{x}.5,{x > 9}\n" for x in range(20)))
    ...     command = "-m gpuclust classify t.csv --target y --method adaboost --model m".split()
    ...     _ = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, check=True)
    ...     load(pathlib.Path(folder, "m")).predict({"x": [2, 17]}).tolist()
    ['False', 'True']
    """

    _model: Classifier

    @property
    def classes_(self) -> list[str]:
        """List the classes, in the order of the probabilities."""
        return [self._model.classes[label] for label in self._model.estimator.classes_]

    def predict(self, data: Any, **reading: Any) -> Array:
        """Predict each row's likeliest class.

        Parameters
        ----------
        data : data frame, array or path
            The rows, in any form that `segment` takes. Columns are matched by name.
        **reading : dict
            How to read a file, as for `segment`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes, as text.
        """
        return self._model.predict(self._prepare(data, reading))["predicted"]

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """Estimate each row's probability of each class.

        Parameters
        ----------
        data : data frame, array or path
            The rows, in any form that `segment` takes. Columns are matched by name.
        **reading : dict
            How to read a file, as for `segment`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities. They are calibrated, unless the table had under 50 distinct rows or 0.1.0 wrote the file.
        """
        return self._model.probabilities(self._prepare(data, reading))

    def __repr__(self) -> str:
        return f"TableClassifier(classes={self.classes_!r})"

    def _prepare(self, data: Any, reading: dict[str, Any]) -> Rows:
        with keyword_errors():
            return prepare_new_rows(data, reading_options(reading), self._model.preparation, self._model.metric)

    def _stored(self) -> tuple[Any, dict[str, Any]]:
        return stored_model(self._model)

    @classmethod
    def _restored(cls, estimator: Any, table: dict[str, Any]) -> "TableClassifier":
        model = restore_model(estimator, table)
        assert isinstance(model, Classifier)
        return cls(model)
