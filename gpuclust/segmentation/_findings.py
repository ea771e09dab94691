"""This module gathers what is said about a clustering, as plain data that the report shows and a model file keeps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuclust.segmentation._model_files import require, restore_as
from gpuclust.segmentation._models import NOISE
from gpuclust.segmentation._profiles import Description, describe
from gpuclust.segmentation._rows import Rows
from gpuclust.segmentation._sampling import sample_of
from gpuclust.segmentation._segmenting import Clustering
from gpuclust.segmentation._verdict import Verdict, judge

_ALTERNATIVE_ROWS = 20_000


@dataclass(frozen=True)
class Findings:
    """Findings hold the description of the segments, how they were found, and how sure they are if that is known."""

    source: str
    method: str
    metric: str
    remark: str
    notes: list[str]
    decisions: dict[str, str]
    description: Description
    verdict: Verdict | None


class Study:
    """A study holds the prepared rows and their clustering, from which the findings and pictures are made."""

    def __init__(self, rows: Rows, clustering: Clustering) -> None:
        self.rows, self.clustering = rows, clustering
        self.typical_cells: dict[int, list[str]] = {}
        self.headings: list[str] = []

    def findings(self, source: str) -> Findings:
        """Describe the segments. They are compared with other splits only if that needs no further sweep."""
        rows, search, description = self.rows, self.clustering.search, describe(self.rows, self.clustering.outputs)
        # A document is shown as an example, and a vector says nothing to a reader.
        hidden = [rows.vector_column, *(rows.documents.model.columns if rows.documents else ())]
        if rows.table and (shown := rows.table.without(hidden)).names:  # A frame's owner may change it later.
            self.headings = shown.names
            typical = {each.segment: each.typical_rows[0] for each in description.segments if each.typical_rows}
            self.typical_cells = dict(zip(typical, shown.rows(list(typical.values())), strict=True))
        notes, metric = list(rows.table.notes) if rows.table else [], search.settings.metric
        findings = Findings(source, search.method, metric, search.remark, notes, rows.decisions, description, None)
        return self.judge(findings) if search.is_swept else findings

    def judge(self, findings: Findings) -> Findings:
        """Add the verdict to the findings."""
        return replace(findings, verdict=judge(self.clustering.search, findings.description.k))

    def alternative(self, k: int) -> Description:
        """Describe the sweep's split into `k` segments, on a sample if the table is large."""
        search = self.clustering.search
        labels, among = search.sweep.labels(k), self.clustering.fitted_rows[search.judged_rows]
        labels, among = labels[sample := sample_of(len(labels), _ALTERNATIVE_ROWS)], among[sample]
        by_size = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
        return describe(self.rows, {"cluster": by_size[labels]}, among)


def restore_findings(stored: Any, n_centers: int) -> Findings:
    """Rebuild the findings in a model file, and raise an exception if any part is not valid."""
    findings: Findings = restore_as(Findings, stored)
    description = findings.description
    numbers, overall = [each.segment for each in description.segments], description.overall
    require(0 < description.k <= n_centers and numbers == [*range(description.k), NOISE][: len(numbers)], "segments")
    require(list(overall.outcomes) == [measure.label for measure in description.measures], "outcomes")
    require(list(overall.medians) == list(description.spreads), "profiles")
    for each in description.segments:
        shapes = [
            (list(own.outcomes), list(own.medians), {name: list(shares) for name, shares in own.categories.items()})
            for own in (each, overall)
        ]
        require(shapes[0] == shapes[1] and 0 < each.share <= 1, "profiles")
    return findings
