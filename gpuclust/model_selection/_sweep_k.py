"""Clustering for many k at once, and saying which is best."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.capabilities import backend_for, check_holdable, refuse_sparse, supports
from gpuclust._base.estimator import progress
from gpuclust._base.metric_input import MetricInput
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.cluster._distance_base import DistanceData, distance_data
from gpuclust.cluster._hierarchy.agnes import LINKAGES
from gpuclust.cluster._hierarchy.estimators import check_linkage
from gpuclust.cluster._kmeans.coreset import coreset
from gpuclust.metrics._partition_scores import partition_scores
from gpuclust.mixture._covariances import COVARIANCE_TYPES, CovarianceType
from gpuclust.mixture._gaussian_mixture import check_mixture_fits
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import sample_for, standardised
from gpuclust.model_selection._center_methods import kmeans_fits, mixture_fits
from gpuclust.model_selection._choose_method import choose_method
from gpuclust.model_selection._density_method import TREE_ROWS, DensityPath, density_plan
from gpuclust.model_selection._distance_methods import medoid_fits, tree_fits
from gpuclust.model_selection._evidence import Evidence, rows_to_judge
from gpuclust.model_selection._host_sample import some_rows
from gpuclust.model_selection._job import Fits, Job, Plan
from gpuclust.model_selection._k_sweep import Alternative, KSweep
from gpuclust.model_selection._nonempty_rows import nonempty_rows, original_numbers
from gpuclust.model_selection._recommendation import Choice, is_at_edge, picks_of, reason_for, runner_up_to
from gpuclust.model_selection._select_k import SampleFits, plausible_ks, sample_size_for, with_margins
from gpuclust.model_selection._sparse_sample import AXES, block_beside, coordinates_of, is_projected

_METHODS = {
    "kmeans": ("metric", "random_state"),
    "gmm": ("covariance_type", "random_state"),
    "kmedoids": ("metric", "p", "random_state"),
    "agnes": ("metric", "p", "linkage"),
    "diana": ("metric", "p"),
    "hdbscan": ("metric",),
}
"""The parameters that each method passes on to its estimator."""
METRICS_OF = {"kmeans": ("euclidean", "cosine"), "gmm": ("euclidean",)}
"""The metrics that these methods take. The other methods take any."""
_STREAMED = ("kmeans", "gmm")
_SPARSE = ("kmeans", "hdbscan", "auto")
_MAX_KS = 4096
_LEAST_SHOWN = 10
_MAX_ALTERNATIVES = 3


@supports(
    streams=True,
    sparse=True,
    note='k-means and mixtures stream; "kmeans", "hdbscan" and "auto" take sparse input',
    downloads="always a sample, on which the fits are judged; "
    'and more, as their estimators do, for "kmedoids", "agnes" and "diana"',
)
def sweep_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    method: str = "kmeans",
    metric: str = "euclidean",
    p: float = 2,
    linkage: str | None = None,
    covariance_type: str = "full",
    silhouette: str | int | None = "auto",
    random_state: Any = None,
    verbose: bool | None = None,
    backend: str | None = None,
) -> KSweep:
    """Cluster X for each k, score the results, and recommend one.

    Each k is grown from the last on a sample, and then all advance together in each read of X. Memory is
    O(n_samples) however many k there are.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to cluster. For "kmeans", "gmm" and "auto", they may be streamed or in a Dask array. For "kmeans",
        "hdbscan" and "auto", they may be sparse if the metric is "euclidean" or "cosine".
    ks : iterable of int, optional
        Up to 4,096 numbers of clusters, in any steps. The default searches up to 128, or twice the root of n_samples,
        and reports the range round what it finds.
    method : {"kmeans", "gmm", "kmedoids", "agnes", "diana", "hdbscan", "auto"}, default="kmeans"
        How to cluster. A tree is built once. Past 3,000 rows, medoids are chosen on a weighted sample, and past 10,000
        HDBSCAN's tree is built on a sample. "auto" chooses among "kmeans", "gmm" and "hdbscan", or between "kmedoids"
        and "hdbscan" for a metric that k-means does not take.
    metric : str, default="euclidean"
        The distance between rows. "kmeans" also takes "cosine", and the methods other than "gmm" take any metric.
    p : float, default=2
        The power for the "minkowski" metric.
    linkage : str, optional
        The linkage for "agnes". The default is "ward" for Euclidean distances, and otherwise "average".
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The form of the covariances for "gmm".
    silhouette : {"auto", "exact"}, int or None, default="auto"
        How to compute the silhouette, if at all. A number of rows is sampled and measured against all the rows, which
        gives a standard error. "exact" takes O(n_samples^2 * n_features) time, once for all k. "auto" is exact if
        that takes about a second or less.
    random_state : int, RandomState, Generator or None, default=None
        The source of the fits' samples and starts. The noise and the resamples that judge the fits never vary.
    verbose : bool, optional
        Whether to show a progress bar on standard error. The default shows one on a terminal, after a second.
    backend : {"numpy", "cupy", "auto"}, optional
        Where to compute. The default follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    KSweep
        The scores for each k, the recommended k with its evidence and reason, and labels or a model for any k.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)
    >>> result = sweep_k(X, range(2, 8), random_state=0)
    >>> result.best_k, result.evidence, np.bincount(result.labels()).tolist()
    (3, 'clear', [100, 100, 100])
    """
    automatic, measure = check_choice("method", method, [*_METHODS, "auto"]) == "auto", metric_named(metric, p)
    if method not in _SPARSE:
        refuse_sparse(X, f'sweep_k with method="{method}"')
    if metric not in METRICS_OF["kmeans"]:
        refuse_sparse(X, f'sweep_k with metric="{metric}"', 'Use "euclidean" or "cosine"')
    given = MetricInput(measure).rows_of(X) if method in _SPARSE and metric in METRICS_OF["kmeans"] else X
    if automatic:
        method = "kmeans" if metric in METRICS_OF["kmeans"] else "kmedoids"
    kind = COVARIANCE_TYPES[check_choice("covariance_type", covariance_type, COVARIANCE_TYPES)]
    if isinstance(silhouette, str):
        check_choice("silhouette", silhouette, ("auto", "exact"))
    elif silhouette is not None:
        check_integer("silhouette", silhouette, 2)
    draws, resolved = Draws(random_state), backend_for(backend, given)
    options = {
        "metric": metric,
        "p": p,
        "covariance_type": covariance_type,
        "random_state": random_state,
        "linkage": linkage,
    }
    options = _checked_options(method, measure, options) | {"backend": backend}

    with resolved.active():
        if method not in _STREAMED:
            check_holdable(X, resolved, f'sweep_k with method="{method}"')
        matrix = MetricInput(measure, method in _STREAMED).first(given, resolved)
        n_rows = matrix.values.shape[0]
        asked = _checked_ks(ks, n_rows)
        if method == "gmm":
            check_mixture_fits(resolved, matrix, asked[-1] if ks is not None else 2, kind)
        rows = distance_data(resolved, matrix, measure)
        if (n_nonempty := nonempty_rows(rows.pairs, 2 if ks is None else asked[-1]).n_rows) < n_rows and ks is None:
            asked = plausible_ks(n_nonempty)
        if method == "agnes":
            LINKAGES[str(options["linkage"])].check_memory(rows.pairs)
        with progress(verbose, f"{'auto' if automatic else method} sweep", " fits") as advance:
            job = _first_look(X, rows, asked, kind if method == "gmm" else None, draws, advance, options)
            plan = choose_method(job, _plan(job, method)) if automatic else _plan(job, method)
            shown = [k for k in (asked if ks is not None else _worth_showing(asked, plan.choice)) if k <= plan.most_k]
            parameters = {name: options[name] for name in (*_METHODS[plan.method], "backend")}
            job = replace(job, data=job.data.in_small_blocks(len(shown)), ks=sorted({1, *shown}), parameters=parameters)
            fits = plan.fit(job)
            scores = fits.scores | partition_scores(job.data, measure, fits.labellings, fits.totals, silhouette, draws)
            scores |= job.evidence.gap_scores(job.ks)
        return _result(job, plan, fits, scores, np.array(shown), shown[-1] if method == "gmm" else asked[-1])


def _first_look(
    X: Any,
    rows: DistanceData,
    ks: list[int],
    kind: CovarianceType | None,
    draws: Draws,
    advance: Callable[[], object],
    options: dict[str, Any],
) -> Job:
    """Fit k-means to a weighted sample, and judge the fits on an even one. For mixtures, both are standardised.

    Wide sparse rows are replaced by an even sample on its leading axes, where fits for many k cost far less.
    """
    whole = nonempty_rows(rows.pairs).source
    fitted_ks = with_margins(ks, whole.n_rows)
    mixture = _mixture_model(rows, whole, kind) if kind else None
    data = whole if rows.pairs.has_coordinates else source_of(rows.pairs.embed_sample(draws, 4 * fitted_ks[-1]))
    spherical, even_rows = rows.pairs.metric.on_directions, None
    if is_projected(data):
        even_rows = some_rows(data.n_rows, rows_to_judge(AXES, fitted_ks[-1]))
        data = Source([block_beside(data, coordinates_of(data.subset(even_rows).whole(), spherical))])
    size = sample_size_for(data.n_features, fitted_ks[-1])
    sample = sample_for(data, mixture, size, draws) if mixture else coreset(data, size, draws)
    judged_rows = some_rows(data.n_rows, rows_to_judge(data.n_features, fitted_ks[-1]))
    seen, judged = (
        standardised(mixture).of_sample(each) if mixture else each for each in (sample, data.subset(judged_rows))
    )
    fits = SampleFits(seen, data.n_rows, fitted_ks, spherical, draws, advance)
    evidence = Evidence(fits, judged.whole())
    finding, judged_rows = evidence.choose(ks), judged_rows if even_rows is None else even_rows[judged_rows]
    if rows.pairs.block.has_empty_rows:
        whole, judged_rows = rows.pairs.source, original_numbers(rows.pairs, judged_rows)
    return Job(X, whole, rows, ks, sample, fits, mixture, judged_rows, evidence, finding, draws, advance, options)


def _plan(job: Job, method: str) -> Plan:
    if method == "hdbscan":
        return density_plan(DensityPath(job, TREE_ROWS), job.ks)
    fitters = {"kmeans": kmeans_fits, "gmm": mixture_fits, "kmedoids": medoid_fits}
    return Plan(method, job.finding, fitters.get(method, tree_fits))


def _result(job: Job, plan: Plan, fits: Fits, scores: dict[str, Any], ks: Array, most_tried: int) -> KSweep:
    backend, choice = job.data.backend, fits.choice
    table = {name: np.array(values, float)[-len(ks) :] for name, values in scores.items()}
    others, at_edge = list(choice.alternatives)[:_MAX_ALTERNATIVES], is_at_edge(choice, ks, job.data.n_rows)
    alternatives = list(map(Alternative, others, fits.stability.of(others)))
    return KSweep(
        ks=ks,
        scores=table,
        best_k=choice.k,
        evidence=choice.evidence,
        alternatives=alternatives,
        runner_up=runner_up_to(choice, ks, table),
        reason=f"{reason_for(choice, alternatives, ks, at_edge, most_tried)} {plan.why}".rstrip(),
        elbow=job.finding.elbow.step.k if job.finding.elbow else None,
        picks=picks_of(ks, table),
        at_edge=at_edge,
        method=plan.method,
        backend_=backend.name,
        _model=partial(_recorded, fits.model, backend.name, backend.record.kernels),
        _labels=fits.labels or partial(_labels, job.X, fits.model),
        _stability=fits.stability,
    )


def _labels(X: Any, model: Callable[[int], Any], k: int) -> Array:
    fitted = model(k)
    return to_input_type(fitted.labels_, X) if hasattr(fitted, "labels_") else fitted.predict(X)


def _mixture_model(rows: DistanceData, data: Source, kind: CovarianceType) -> MixtureModel:
    if rows.scale != 1:
        raise ValueError(f"X reaches {rows.matrix.magnitude:.3g}, too extreme for a sweep of mixtures. Rescale X.")
    return MixtureModel(data, kind, None)


def _recorded(model: Callable[[int], Any], backend: str, kernels: str, k: int) -> Any:
    """Make the estimator for k, with the record of what ran the sweep."""
    estimator = model(k)
    estimator.backend_, estimator.kernels_ = backend, kernels
    return estimator


def default_linkage(metric: Metric) -> str:
    """Name the linkage that a sweep uses for this metric unless told otherwise."""
    return "ward" if metric.rooted else "average"


def _checked_options(method: str, metric: Metric, options: dict[str, Any]) -> dict[str, Any]:
    if method in METRICS_OF:
        check_choice(f'For method="{method}", metric', options["metric"], METRICS_OF[method])
    if method != "agnes" and options["linkage"] is not None:
        raise ValueError('linkage is only for method="agnes".')
    if method == "agnes":
        options = options | {"linkage": check_linkage(options["linkage"] or default_linkage(metric), metric)}
    return options


def _checked_ks(ks: Any, n_rows: int) -> list[int]:
    if n_rows < 2:
        raise ValueError("n_samples=1 is too few: a sweep needs at least 2 rows.")
    if ks is None:
        return plausible_ks(n_rows)
    if not isinstance(ks, Iterable) or isinstance(ks, str):
        raise ValueError(f"ks must be a range or list of integers, such as range(2, 20), got {ks!r}.")
    given = [check_integer("Each of ks", k) for k in islice(ks, _MAX_KS + 1)]
    if not given:
        raise ValueError("ks is empty. Pass at least one k, such as range(2, 20), or leave it out.")
    if max(given) > n_rows:
        raise ValueError(f"ks reaches {max(given):,}, but X has only {n_rows:,} rows.")
    if len(given) > _MAX_KS:
        raise ValueError(f"ks has more than {_MAX_KS:,} values. Take coarser steps, such as [256, 512, 1024].")
    return sorted(set(given))


def _worth_showing(ks: list[int], choice: Choice) -> list[int]:
    return [k for k in ks if k <= max(_LEAST_SHOWN, choice.k + max(3, choice.k // 4), *choice.alternatives)]
