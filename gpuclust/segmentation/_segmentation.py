"""This module defines the result of `segment`."""

import os
import warnings
from dataclasses import asdict, dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.files import atomic_outputs
from gpuclust.model_selection._k_sweep import Alternative
from gpuclust.segmentation._findings import Findings, Study, restore_findings
from gpuclust.segmentation._flags import keyword_errors
from gpuclust.segmentation._keywords import reading_options
from gpuclust.segmentation._model_files import are_indices, require, restore_model, stored_model
from gpuclust.segmentation._models import NOISE, Segmenter
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._report import render
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._segmenting import Clustering
from gpuclust.segmentation._text_and_vectors import new_rows_for


@dataclass(eq=False, repr=False)
class Segmentation:
    """The result of `segment`: named segments, and a model that assigns new rows to them.

    It shows itself in a notebook, and goes through `save` and `load`. Segments are numbered from 0, largest first.
    Noise has the label -1 and comes last in every list, so ``names[label]`` names any row's group.

    Parameters
    ----------
    labels : ndarray of shape (n_rows,) or None
        Each row's segment. It is None in a model that the command wrote.
    _model : object
        The estimator and the preparation of its columns.
    _findings : object
        What is said about the segments.
    _study : object
        The prepared rows, which the report's pictures need. They are not saved.
    _library : str
        The library of the frames that are returned.

    Examples
    --------
    >>> from gpuclust import segment
    >>> found = segment({"age": [21, 23, 25, 27, 61, 64, 66]}, 2)
    >>> found.k, found.labels.tolist(), found.traits[1]
    (2, [0, 0, 0, 0, 1, 1, 1], ['high age (64 against 24 elsewhere)'])
    """

    labels: Array
    _model: Segmenter
    _findings: Findings | None
    _study: Study | None = field(default=None)
    _library: str = ""

    @property
    def k(self) -> int:
        """Count the segments, without noise."""
        return self._findings.description.k if self._findings else len(self._model.numbers)

    @property
    def names(self) -> list[str]:
        """List a short, distinct name for each segment."""
        if self._findings is None:
            return [f"Segment {number}" for number in range(self.k)]
        return [each.name for each in self._findings.description.segments]

    @property
    def traits(self) -> list[list[str]]:
        """List for each segment the sentences that set it apart, which compare it with the other rows."""
        if self._findings is None:
            return [[] for _ in range(self.k)]
        return [list(each.traits) for each in self._findings.description.segments]

    @property
    def words(self) -> list[list[str]]:
        """List for each segment up to ten words that are distinctive of its text, best first."""
        return [list(each.words) for each in self._described().description.segments]

    @property
    def examples(self) -> list[list[str]]:
        """List for each segment the start of up to three typical texts."""
        return [list(each.examples) for each in self._described().description.segments]

    @property
    def method(self) -> str:
        """Name the method that was used, which is never "auto"."""
        return self._described().method

    @property
    def decisions(self) -> dict[str, str]:
        """Say what was done with each column."""
        return dict(self._described().decisions)

    @property
    def evidence(self) -> str | None:
        """Say whether the data's support for this split is "clear", "weak" or "none", if it can be compared."""
        return verdict.evidence if (verdict := self._judged().verdict) else None

    @property
    def alternatives(self) -> list[Alternative]:
        """List up to three other numbers of segments that can be defended, each as ``(k, stability)``."""
        return [Alternative(*each) for each in verdict.alternatives] if (verdict := self._judged().verdict) else []

    def profile(self) -> Any:
        """Put the segments' names, sizes, outcomes, words, typical texts, medians and category shares in a table.

        Returns
        -------
        data frame
            A row for each segment. It is a Polars frame if the data was one or pandas is absent, and otherwise pandas.
        """
        segments = self._described().description.segments
        has_text = any(each.examples for each in segments)
        records = [
            [
                *{"segment": each.segment, "name": each.name, "rows": each.size, "share": each.share}.items(),
                *each.outcomes.items(),
                *[("words", ", ".join(each.words)), ("typical text", "".join(each.examples[:1]))] * has_text,
                *((f"median {name}", median) for name, median in each.medians.items()),
                *((f"{name}: {level}", s) for name, shares in each.categories.items() for level, s in shares.items()),
            ]
            for each in segments
        ]
        return self._frame({column[0][0]: [value for _, value in column] for column in zip(*records, strict=True)})

    def predict(self, data: Any, **reading: Any) -> Array:
        """Assign new rows to the segments.

        Columns are matched by name, and extra ones are ignored. A column that is unlike the first table's gets a
        warning.

        Parameters
        ----------
        data : data frame, array or path
            The new rows, in any form that `segment` takes.
        **reading : dict
            How to read a file, as for `segment`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's segment, or -1 for noise and for a row that has no known word or no vector.
        """
        labels = self._model.segments(self._prepare(data, reading))
        if len(self.names) == self.k and (n_unplaced := np.count_nonzero(labels == NOISE)) and not self._leaves_noise():
            problem = f"{n_unplaced:,} of the rows have no {'known word' if self._model.text else 'vector'}"
            warnings.warn(f"{problem}, and so get the label -1, which has no place in `names`.", stacklevel=2)
        return labels

    def assign(self, data: Any, **reading: Any) -> Any:
        """Assign rows to the segments, and say how well each fits.

        Parameters
        ----------
        data : data frame, array or path
            The rows, in any form that `segment` takes.
        **reading : dict
            How to read a file, as for `segment`.

        Returns
        -------
        data frame
            The columns `cluster`, `distance` and `unusual` that the command writes, with a pandas frame's index.
        """
        frame = self._frame(self._model.predict(self._prepare(data, reading)))
        return frame.set_axis(data.index) if hasattr(frame, "iloc") and hasattr(data, "iloc") else frame

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file with no scripts, whole or not at all.

        A segmentation that was loaded has no rows, so its report lacks the pictures and the typical rows.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced.
        """
        with atomic_outputs(path) as (draft,):
            Path(draft).write_text(render(self._judged(), self._study, whole_page=True), encoding="utf-8")

    def __repr__(self) -> str:
        return f"Segmentation(k={self.k}, names={self.names!r})"

    def _repr_html_(self) -> str | None:
        return render(self._findings, None, whole_page=False) if self._findings else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_study": None}

    def _leaves_noise(self) -> bool:
        return hasattr(self._model.estimator, "min_samples")

    def _described(self) -> Findings:
        if self._findings is None:
            raise ValueError("This model's file does not describe its segments, so it can only predict.")
        return self._findings

    def _judged(self) -> Findings:
        """Return the findings, after comparing the split with others if that has not been needed so far."""
        if self._study and self._described().verdict is None:
            self._findings = self._study.judge(self._described())
        return self._described()

    def _prepare(self, data: Any, reading: dict[str, Any]) -> Rows:
        with keyword_errors():
            return new_rows_for(self._model, data, reading_options(reading))

    def _frame(self, columns: dict[str, Any]) -> Any:
        has_pandas = self._library != "polars" and find_spec("pandas")
        return (import_module("pandas") if has_pandas else pl).DataFrame(columns)

    def _stored(self) -> tuple[Any, dict[str, Any]]:
        estimator, table = stored_model(self._model)
        return estimator, table | {"findings": self._findings and asdict(self._judged()), "labels": self.labels}

    @classmethod
    def _restored(cls, estimator: Any, table: dict[str, Any]) -> "Segmentation":
        findings, labels = table.pop("findings", None), table.pop("labels", None)
        model = restore_model(estimator, table)
        assert isinstance(model, Segmenter)
        require(labels is None or are_indices(labels, len(model.numbers), NOISE), "labels")
        return cls(labels, model, None if findings is None else restore_findings(findings, len(model.numbers)))


def segmentation_of(rows: Rows, clustering: Clustering, source: str, library: str = "") -> Segmentation:
    """Describe a clustering of the rows of the file named `source`, or of a frame from this `library`."""
    study = Study(rows, clustering)
    labels = np.array(clustering.outputs["cluster"])
    return Segmentation(labels, clustering.model, study.findings(source), study, library)
