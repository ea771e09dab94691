"""k-means and Gaussian mixtures as methods of a sweep."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.block import Block
from gpuclust._data.source import PerFit, Source
from gpuclust._primitives.mixture import likeliest_components, log_likelihood
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.totals import ClusterTotals, label_totals
from gpuclust.cluster._distance_base import DistanceData
from gpuclust.cluster._kmeans.kmeans import KMeans
from gpuclust.cluster._kmeans.kmeans_path import advance_together, enforce_monotone
from gpuclust.metrics._criteria import spherical_bic
from gpuclust.metrics._silhouette import Labellings
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.mixture._em import MixtureFit, Model
from gpuclust.mixture._gaussian_mixture import GaussianMixture
from gpuclust.model_selection._elbow import is_outlier_cluster
from gpuclust.model_selection._mixture_path import box_bic, fit_mixtures
from gpuclust.model_selection._recommendation import Choice, by_elbow
from gpuclust.model_selection._select_k import Finding, SampleFits


@dataclass(frozen=True)
class Job:
    """One sweep's input, checked. `ks` starts with 1."""

    X: Any
    data: Source
    rows: DistanceData
    ks: list[int]
    sample_fits: SampleFits
    finding: Finding
    draws: Draws
    advance: Callable[[], object]
    parameters: dict[str, Any]
    """For the estimators that the sweep gives out."""


@dataclass(frozen=True)
class Fits:
    """For each k of a job."""

    labellings: Labellings
    totals: list[ClusterTotals] | None
    """None if the rows have no means."""
    scores: dict[str, list[float]]
    choice: Choice
    model: Callable[[int], Any]


def kmeans_fits(job: Job) -> Fits:
    data, spherical, path = job.data, job.rows.pairs.metric.on_directions, [job.sample_fits.path[k] for k in job.ks]
    if job.sample_fits.sample.n_rows < data.n_rows:
        path = advance_together(data, path, spherical, job.advance)
    path = enforce_monotone(data, path, spherical, job.draws)
    totals = [fit_.totals for fit_ in path]
    scores = {"inertia": [job.rows.inertia(fit_.inertia) for fit_ in path]}
    scores["bic"] = [spherical_bic(data, own, job.rows.scale) for own in totals]
    labellers = [partial(nearest_centers, centers=fit_.centers) for fit_ in path]
    fits = {
        fit_.k: (to_host(fit_.centers / job.rows.scale), fit_.n_iter, cost)
        for fit_, cost in zip(path, scores["inertia"], strict=True)
    }
    model = partial(_kmeans_model, job.X, job.parameters, fits)
    return Fits(
        labellings_by(data, labellers, [own.weights for own in totals]), totals, scores, by_elbow(job.finding), model
    )


def _kmeans_model(X: Any, parameters: dict[str, Any], fits: dict[int, tuple[Array, int, float]], k: int) -> KMeans:
    centers, n_iter, inertia = fits[k]
    model = KMeans(k, **parameters)._set_fit(X, centers, n_iter)
    if not math.isclose(model.inertia_, inertia, rel_tol=1e-6, abs_tol=1e-12 * fits[1][2] + 1e-300):
        raise changed_since_sweep()
    return model


def changed_since_sweep() -> ValueError:
    return ValueError("X has been changed since the sweep, so its rows can no longer be labelled. Sweep again.")


def mixture_fits(job: Job) -> Fits:
    if job.rows.scale != 1:
        raise ValueError(f"X reaches {job.rows.matrix.magnitude:.3g}, too extreme for a sweep of mixtures. Rescale X.")
    data, ks, kind = job.data, job.ks, COVARIANCE_TYPES[job.parameters["covariance_type"]]
    model = Model(data, kind, None)
    # No narrower than this, a component on one rounded value has no more than that value's share as its density.
    model.ridge = data.backend.xp.maximum(model.ridge, job.sample_fits.grid**2 / (2 * math.pi))
    fits = fit_mixtures(data, job.sample_fits, model, job.ks, job.advance)
    labellers = [partial(likeliest_components, components=fit.components) for fit in fits]

    def measure(block: Block) -> PerFit:
        likelihoods = PerFit(log_likelihood(block, fit.components) for fit in fits)
        totals = PerFit(label_totals(block, label(block), k) for label, k in zip(labellers, ks, strict=True))
        return PerFit([likelihoods, totals])

    likelihoods, totals = data.reduce(measure)
    penalties = [kind.n_mixture_parameters(k, data.n_features) * math.log(data.n_rows) for k in job.ks]
    bic = [penalty - 2 * likelihood for penalty, likelihood in zip(penalties, likelihoods, strict=True)]
    # A mixture's own hard labels can do worse as k grows, so the inertia is that of the k-means it started from.
    starts = kmeans_fits(job).scores["inertia"]
    choice = _by_bic(job, bic, totals, box_bic(job.sample_fits, model))
    on_host = {k: fit.on_host() for k, fit in zip(job.ks, fits, strict=True)}
    adopt = partial(_mixture_model, job.X, job.parameters, on_host)
    return Fits(
        labellings_by(data, labellers, [own.weights for own in totals]),
        list(totals),
        {"inertia": starts, "bic": bic},
        choice,
        adopt,
    )


def _by_bic(job: Job, bic: list[float], totals: list[ClusterTotals], of_noise: float) -> Choice:
    """A component on a stray row has a huge likelihood, so a fit stands for the least k with as many real ones."""
    n_rows, d = job.data.n_rows, job.data.n_features
    real = [
        [size for size in to_host(own.weights).tolist() if not is_outlier_cluster(size, n_rows, k)]
        for k, own in zip(job.ks, totals, strict=True)
    ]
    n_real = [max(1, len(sizes)) for sizes in real]
    # So has one with too few rows for a covariance of its own.
    least = {"full": 2 * d + 1, "tied": 0}.get(job.parameters["covariance_type"], 3)
    sound = [at for at, sizes in enumerate(real) if not at or min(sizes, default=0) > least]
    ranked = list(dict.fromkeys(n_real.index(n_real[at]) for at in sorted(sound, key=bic.__getitem__)))
    best, others = ranked[0], [job.ks[at] for at in ranked[1:] if at]
    if not best:
        return Choice(1, next(iter(others), None), "by BIC, one Gaussian fits as well as any mixture")
    if of_noise <= min(bic[at] for at in sound):
        return Choice(1, job.ks[best], "by BIC, uniform noise fits as well as any mixture")
    because = "its mixture has the lowest BIC, below that of one Gaussian and of uniform noise"
    return Choice(job.ks[best], next(iter(others), None), because, job.ks[best] - n_real[best])


def _mixture_model(X: Any, parameters: dict[str, Any], fits: dict[int, MixtureFit], k: int) -> GaussianMixture:
    return GaussianMixture(k, **parameters)._set_fit(X, fits[k])


def labellings_by(data: Source, labellers: list[Any], sizes: list[Array]) -> Labellings:
    def of_block(block: Block) -> Array:
        return data.backend.xp.stack([label(block) for label in labellers])

    return Labellings(of_block, lambda rows: of_block(data.subset(rows).whole()), sizes)
