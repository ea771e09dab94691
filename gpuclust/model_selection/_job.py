"""What a sweep hands to a method, and what it gets back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._distance_base import DistanceData
from gpuclust.metrics._silhouette import Labellings
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.model_selection._evidence import Evidence
from gpuclust.model_selection._host_sample import some_rows
from gpuclust.model_selection._recommendation import Choice
from gpuclust.model_selection._select_k import SampleFits
from gpuclust.model_selection._sparse_sample import coordinates_of
from gpuclust.model_selection._stability import Stability, refit_estimators, rows_to_resample


@dataclass(frozen=True)
class Job:
    """One sweep's checked input, and what was found on its sample. By the time it is fitted, `ks` starts with 1."""

    X: Any
    data: Source
    rows: DistanceData
    ks: list[int]
    sample: Source
    sample_fits: SampleFits
    """For mixtures, these are fits to a standardised copy of the sample, and for wide sparse rows to a projection."""
    mixture: MixtureModel | None
    judged_rows: Array
    """The numbers of the rows whose points `evidence` holds, if the rows have coordinates."""
    evidence: Evidence
    finding: Choice
    """What k-means makes of the sample."""
    draws: Draws
    advance: Callable[[], object]
    parameters: dict[str, Any]
    """These go to the estimators that the sweep gives out."""


@dataclass(frozen=True)
class Fits:
    """A method's results, with an entry for each k of a job."""

    labellings: Labellings
    totals: list[ClusterTotals] | None
    """They lie on the host, and are None if the rows have no means."""
    scores: dict[str, list[float]]
    choice: Choice
    model: Callable[[int], Any]
    stability: Stability
    labels: Callable[[int], Array] | None = None
    """It labels all the rows for a k, where the model itself does not."""


@dataclass(frozen=True)
class Plan:
    """A method, the k that it favours on the sample, and the function that then fits it to all the rows."""

    method: str
    choice: Choice
    fit: Callable[[Job], Fits]
    most_k: float = math.inf
    why: str = ""
    """A sentence on why this method was chosen, if there was a choice."""


def estimator_stability(job: Job, labellings: Labellings, estimator: Callable[..., Any]) -> Stability:
    """Prepare to measure the stability of each labelling, by fitting this kind of estimator to resamples."""
    pairs, rows = job.rows.pairs, some_rows(job.data.n_rows, rows_to_resample(job.ks[-1]))
    labels = dict(zip(job.ks, to_host(labellings.of_rows(job.data.backend.asarray(rows))), strict=True))
    options = job.parameters | {"backend": "numpy"} | ({"random_state": 0} if "random_state" in job.parameters else {})
    if pairs.has_coordinates:
        sample = coordinates_of(job.data.subset(rows).whole())
    else:
        sample, options = pairs.subset(rows).matrix("Sweep fewer k."), options | {"metric": "precomputed"}
    return Stability(labels.__getitem__, partial(refit_estimators, partial(estimator, **options), sample))
