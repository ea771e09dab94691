"""These functions run k-medoids, AGNES and DIANA as the method of a sweep, in any metric.

Whether the data has clusters at all has been decided beforehand, on coordinates. The best k is then read from the
method's own costs or heights.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._hierarchy.agnes import LINKAGES, agnes
from gpuclust.cluster._hierarchy.diana import diana
from gpuclust.cluster._hierarchy.estimators import AgglomerativeClustering, DivisiveClustering
from gpuclust.cluster._hierarchy.merge_list import cut, top_of_tree
from gpuclust.cluster._medoids.clara import medoid_path
from gpuclust.cluster._medoids.kmedoids import KMedoids
from gpuclust.cluster._medoids.nearest_medoid import NearestMedoid
from gpuclust.cluster._medoids.pam import Medoids
from gpuclust.metrics._partition_scores import totals_on_host
from gpuclust.metrics._silhouette import Labellings
from gpuclust.model_selection._center_methods import changed_since_sweep, labellings_by, totals_by_labels
from gpuclust.model_selection._elbow import Step, elbows, steps_of
from gpuclust.model_selection._job import Fits, Job, estimator_stability
from gpuclust.model_selection._nonempty_rows import nonempty_rows, original_numbers
from gpuclust.model_selection._recommendation import Choice, at_elbow, nearest_in_range

_WIDE_GAP = 2.0  # A gap between two heights counts as wide if the higher is this many times the lower.


def medoid_fits(job: Job) -> Fits:
    """Choose medoids for each k on one sample, score them on all the rows, and take the k at the costs' elbow."""
    pairs, backend = job.rows.pairs, job.data.backend
    found, costs, sizes = {}, [], []
    for medoids, on_sample in medoid_path(nonempty_rows(pairs), list(job.sample_fits.path), job.draws):
        found[len(medoids.rows)] = Medoids(sorted(original_numbers(pairs, medoids.rows).tolist()), medoids.n_iter)
        costs.append(on_sample.cost)
        sizes.append(on_sample.sizes.tolist())
        job.advance()
    summaries: list[tuple[float, Array]] = []
    for below, k in pairwise([0, *job.ks]):
        fit = job.data.reduce(NearestMedoid(pairs, found[k].rows).assignment)
        if summaries and fit.cost > summaries[-1][0]:
            # The sample was misleading. Adding to the medoids of the previous k cannot raise the cost.
            extra = [row for row in found[k].rows if row not in found[below].rows][: k - below]
            found[k] = Medoids(sorted(found[below].rows + extra), found[k].n_iter)
            fit = job.data.reduce(NearestMedoid(pairs, found[k].rows).assignment)
        summaries.append((fit.cost, backend.asarray(fit.sizes)))

    labellers = [NearestMedoid(pairs, found[k].rows).labels for k in job.ks]
    labellings = labellings_by(job.data, labellers, [own for _, own in summaries])
    inertias = [float(job.rows.in_user_units(cost)) for cost, _ in summaries]
    choice, stability = _choose_by_costs(job, steps_of(costs, sizes)), estimator_stability(job, labellings, KMedoids)
    model = partial(_medoid_model, job.X, job.parameters, found, dict(zip(job.ks, inertias, strict=True)))
    return Fits(labellings, _totals(job, labellings), {"inertia": inertias}, choice, model, stability)


def _choose_by_costs(job: Job, steps: list[Step]) -> Choice:
    """Choose the k at the elbow of the medoids' costs, provided that the coordinates showed an elbow too."""
    if job.finding.elbow and math.isfinite(job.finding.elbow.step.fall):
        for elbow in elbows(steps, job.rows.pairs.n_rows):
            if elbow.step.k in job.ks and math.isfinite(elbow.step.fall):
                return _beside_finding(job, at_elbow(elbow, "weak", "cost"))
    return job.finding


def _beside_finding(job: Job, choice: Choice) -> Choice:
    """Make a method's own choice as sure as that of k-means if the two agree, and otherwise offer both."""
    found = job.finding
    others = [k for k in (found.k, *found.alternatives) if k != choice.k]
    return replace(choice, evidence=found.evidence if found.k == choice.k else "weak", alternatives=others)


def _medoid_model(
    X: Any, parameters: dict[str, Any], found: dict[int, Medoids], costs: dict[int, float], k: int
) -> KMedoids:
    model = KMedoids(k, **parameters)._set_fit(X, found[k])
    if not math.isclose(model.inertia_, costs[k], rel_tol=1e-6):
        raise changed_since_sweep()
    return model


def tree_fits(job: Job) -> Fits:
    """Build one tree, by AGNES if the job names a linkage and otherwise by DIANA, and cut it for each k."""
    pairs, linkage = job.rows.pairs, job.parameters.get("linkage")
    tree = agnes(pairs, LINKAGES[linkage]) if linkage else diana(pairs, None, 0.0, job.advance)
    # Cuts are nested, so the finest cut and a small table give them all.
    ks = range(1, min(pairs.n_rows, max(job.ks[-1] + 16, 2 * job.ks[-1])) + 1)
    finest, top = cut(tree, ks[-1]), top_of_tree(tree, ks[-1])
    counts = np.bincount(finest)
    steps = steps_of([1.0] * len(ks), (np.bincount(cut(top, k), counts).tolist() for k in ks))
    make = AgglomerativeClustering if linkage else DivisiveClustering
    choice, model = (
        _choose_by_heights(job, steps[1:], tree[::-1, 2]),
        partial(_tree_model, make, job.X, job.parameters, tree),
    )
    return fits_from_table(job, finest, np.array([cut(top, k) for k in job.ks]), choice, make, model)


def fits_from_table(
    job: Job, groups: Array, table: Array, choice: Choice, estimator: Callable[..., Any], model: Callable[[int], Any]
) -> Fits:
    """Score labellings that are given by each row's group, and by a `table` of each group's label for each k."""
    backend, counts = job.data.backend, np.bincount(groups, minlength=table.shape[1])
    sizes = [backend.asarray(np.bincount(own, counts)) for own in table]
    groups, table = backend.asarray(groups), backend.asarray(table)

    def of_rows(rows: Array) -> Array:
        return backend.xp.take(table, backend.xp.take(groups, rows), axis=1)

    labellings = Labellings(lambda block: of_rows(block.start + backend.arange(block.n_rows)), of_rows, sizes)
    totals = _totals(job, labellings)
    scores = {"inertia": [job.rows.inertia(float(own.scatters.sum())) for own in totals]} if totals else {}
    return Fits(labellings, totals, scores, choice, model, estimator_stability(job, labellings, estimator))


def _choose_by_heights(job: Job, steps: list[Step], heights: Array) -> Choice:
    """Cut in the widest gap between heights, on a log scale. Splits of outlier clusters do not count."""
    found = job.finding
    if found.k == 1 or (found.elbow and math.isinf(found.elbow.step.fall)) or not steps:
        return found
    tops = [heights[step.k - 2] for step in steps] + [
        heights[min(max(steps[-1].k - 1, 2 * job.ks[-1]), len(heights) - 1)]
    ]
    gaps = [(high / low if low else 1.5, step) for step, (high, low) in zip(steps, pairwise(tops), strict=True) if high]
    ranked = sorted((gap for gap in gaps if gap[1].k in job.ks), key=lambda gap: -gap[0])
    widest, beyond = max(gaps, key=lambda gap: gap[0], default=(0.0, steps[0]))
    if not (len(job.ks) < 2 or job.ks[1] <= beyond.k <= job.ks[-1]) and widest > _WIDE_GAP:
        return nearest_in_range(beyond.k, job.ks, "where the tree has its widest gap")
    if not ranked:
        return Choice(1, "none", "within this range the tree only splits off stray rows")
    ratio, step = ranked[0]
    because = (
        f"the tree's split into that many is {ratio:,.1f} times as high as the next, and the data is more than one lump"
    )
    return _beside_finding(job, Choice(step.k, "weak", because, n_outlier_clusters=step.k - step.n_real))


def _tree_model(make: Any, X: Any, parameters: dict[str, Any], tree: Array, k: int) -> Any:
    return make(k, **parameters)._set_fit(X, tree)


def _totals(job: Job, labellings: Labellings) -> list[ClusterTotals] | None:
    """Sum the clusters of each k, or return None if the rows have no coordinates to take means of."""
    if not job.rows.pairs.has_coordinates:
        return None
    return totals_on_host(job.data, list(job.data.reduce(totals_by_labels, labellings.of_block, job.ks)))
