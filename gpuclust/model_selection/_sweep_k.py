"""Clustering for many k at once, and saying which is best."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gpuclust._backend.draws import Draws
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.capabilities import check_holdable, supports
from gpuclust._base.estimator import progress
from gpuclust._base.metric_input import MetricInput
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.cluster._distance_base import DistanceData, distance_data
from gpuclust.cluster._hierarchy.agnes import LINKAGES
from gpuclust.cluster._hierarchy.estimators import check_linkage
from gpuclust.cluster._kmeans.coreset import coreset
from gpuclust.metrics._partition_scores import geometric_scores, silhouette_scores
from gpuclust.mixture._covariances import COVARIANCE_TYPES, CovarianceType
from gpuclust.mixture._gaussian_mixture import check_mixture_fits
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import sample_for, standardised
from gpuclust.model_selection._center_methods import Fits, Job, kmeans_fits, mixture_fits
from gpuclust.model_selection._distance_methods import medoid_fits, tree_fits
from gpuclust.model_selection._k_sweep import KSweep
from gpuclust.model_selection._recommendation import is_at_edge, picks_of, reason_for, with_runner_up
from gpuclust.model_selection._select_k import Finding, SampleFits, plausible_ks, sample_size_for, with_margins

_METHODS = {
    "kmeans": ("metric", "random_state"),
    "gmm": ("covariance_type", "random_state"),
    "kmedoids": ("metric", "p", "random_state"),
    "agnes": ("metric", "p", "linkage"),
    "diana": ("metric", "p"),
}
"""The parameters that each method passes on to its estimator."""
METRICS_OF = {"kmeans": ("euclidean", "cosine"), "gmm": ("euclidean",)}
"""The metrics that these methods take. The other methods take any."""
_STREAMED = ("kmeans", "gmm")
_MAX_KS = 4096
_LEAST_SHOWN = 10


@supports(
    streams=True, note="k-means and mixtures", downloads='as the estimators do for "kmedoids", "agnes" and "diana"'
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
    X : array-like of shape (n_samples, n_features)
        The rows to cluster. For "kmeans" and "gmm", they may be streamed or in a Dask array.
    ks : iterable of int, optional
        Up to 4,096 numbers of clusters, in any steps. The default searches up to 128, or twice the root of n_samples,
        and reports the range round what it finds.
    method : {"kmeans", "gmm", "kmedoids", "agnes", "diana"}, default="kmeans"
        How to cluster. A tree is built once. Past 3,000 rows, medoids are chosen on a weighted sample.
    metric : str, default="euclidean"
        The distance between rows. "kmeans" also takes "cosine", and the last three methods take any metric.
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
        The source of the samples, the starts and the noise that the data is compared with.
    verbose : bool, optional
        Whether to show a progress bar on standard error. The default shows one on a terminal, after a second.
    backend : {"numpy", "cupy", "auto"}, optional
        Where to compute. The default follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Returns
    -------
    KSweep
        The scores for each k, the recommended k and the reason for it, and a fitted model for any k.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)
    >>> result = sweep_k(X, range(2, 8), random_state=0)
    >>> result.best_k, np.bincount(result.model().labels_).tolist()
    (3, [100, 100, 100])
    """
    fit, measure = _fitter(check_choice("method", method, _METHODS)), metric_named(metric, p)
    kind = COVARIANCE_TYPES[check_choice("covariance_type", covariance_type, COVARIANCE_TYPES)]
    if isinstance(silhouette, str):
        check_choice("silhouette", silhouette, ("auto", "exact"))
    elif silhouette is not None:
        check_integer("silhouette", silhouette, 2)
    draws, resolved = Draws(random_state), resolve_backend(backend, X)
    options = {
        "metric": metric,
        "p": p,
        "covariance_type": covariance_type,
        "random_state": random_state,
        "linkage": linkage,
    }
    parameters = _parameters(method, measure, options) | {"backend": backend}

    with resolved.active():
        if method not in _STREAMED:
            check_holdable(X, resolved, f'sweep_k with method="{method}"')
        matrix = MetricInput(measure, method in _STREAMED).first(X, resolved)
        n_rows = matrix.values.shape[0]
        asked = _checked_ks(ks, n_rows)
        if method == "gmm":
            check_mixture_fits(resolved, matrix, asked[-1] if ks is not None else 2, kind)
        rows, fitted_ks = distance_data(resolved, matrix, measure), with_margins(asked, n_rows)
        if method == "agnes":
            LINKAGES[str(parameters["linkage"])].check_memory(rows.pairs)
        whole = source_of(rows.pairs.block)
        with progress(verbose, f"{method} sweep", " fits") as advance:
            mixture = _mixture_model(rows, whole, kind) if method == "gmm" else None
            sample, coordinates, n_sampled_from = _sample(rows, whole, mixture, fitted_ks[-1], draws)
            sample_fits = SampleFits(coordinates, n_sampled_from, fitted_ks, measure.on_directions, draws, advance)
            finding = sample_fits.find(asked)
            shown = asked if ks is not None else _worth_showing(asked, finding)
            data = whole.in_small_blocks(len(shown))
            job = Job(
                X, data, rows, sorted({1, *shown}), sample, sample_fits, mixture, finding, draws, advance, parameters
            )
            fits = fit(job)
            scores: dict[str, Any] = fits.scores | silhouette_scores(data, measure, fits.labellings, silhouette, draws)
            scores |= geometric_scores(data, fits.labellings, fits.totals) if fits.totals else {}
            scores["gap"], scores["gap_se"] = zip(*map(sample_fits.gap, job.ks), strict=True)

    table = {name: np.array(values, float)[-len(shown) :] for name, values in scores.items()}
    shown_ks = np.array(shown)
    choice = with_runner_up(fits.choice, shown_ks, table)
    picks, at_edge = picks_of(shown_ks, table), is_at_edge(choice, shown_ks, n_rows)
    most_tried = asked[-1] if method == "kmeans" else shown[-1]
    reason, elbow = (
        reason_for(choice, shown_ks, picks, at_edge, most_tried),
        finding.elbow.step.k if finding.elbow else None,
    )
    return KSweep(
        shown_ks,
        table,
        choice.k,
        choice.runner_up,
        reason,
        elbow,
        picks,
        at_edge,
        method,
        resolved.name,
        partial(_recorded, fits.model, resolved.name, resolved.record.kernels),
    )


def _mixture_model(rows: DistanceData, data: Source, kind: CovarianceType) -> MixtureModel:
    if rows.scale != 1:
        raise ValueError(f"X reaches {rows.matrix.magnitude:.3g}, too extreme for a sweep of mixtures. Rescale X.")
    return MixtureModel(data, kind, None)


def _sample(
    rows: DistanceData, data: Source, mixture: MixtureModel | None, largest_k: int, draws: Draws
) -> tuple[Source, Source, int]:
    """Draw the sweep's sample. Also return the coordinates that k-means sees, and how many rows they stand for."""
    if not rows.pairs.has_coordinates:
        data = source_of(rows.pairs.embed_sample(draws, 4 * largest_k))
    size = sample_size_for(data.n_features, largest_k)
    sample = sample_for(data, mixture, size, draws) if mixture else coreset(data, size, draws)
    return sample, standardised(mixture).of_sample(sample) if mixture else sample, data.n_rows


def _recorded(model: Callable[[int], Any], backend: str, kernels: str, k: int) -> Any:
    """Make the estimator for k, with the record of what ran the sweep."""
    estimator = model(k)
    estimator.backend_, estimator.kernels_ = backend, kernels
    return estimator


def _fitter(method: str) -> Callable[[Job], Fits]:
    if method in ("kmeans", "gmm"):
        return kmeans_fits if method == "kmeans" else mixture_fits
    return medoid_fits if method == "kmedoids" else tree_fits


def default_linkage(metric: Metric) -> str:
    """Name the linkage that a sweep uses for this metric unless told otherwise."""
    return "ward" if metric.rooted else "average"


def _parameters(method: str, metric: Metric, options: dict[str, Any]) -> dict[str, Any]:
    if method in METRICS_OF:
        check_choice(f'For method="{method}", metric', options["metric"], METRICS_OF[method])
    if method != "agnes" and options["linkage"] is not None:
        raise ValueError('linkage is only for method="agnes".')
    if method == "agnes":
        options = options | {"linkage": check_linkage(options["linkage"] or default_linkage(metric), metric)}
    return {name: options[name] for name in _METHODS[method]}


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


def _worth_showing(ks: list[int], finding: Finding) -> list[int]:
    best = finding.step.k if finding.step else 1
    return [k for k in ks if k <= max(_LEAST_SHOWN, best + max(3, best // 4), finding.runner_up or 0)]
