"""k-means and Gaussian mixtures as methods of a sweep."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.source import PerFit, Source
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._primitives.mixture import likeliest_components, log_likelihood
from gpuclust._primitives.nearest import nearest_in_fits
from gpuclust._primitives.totals import ClusterTotals, label_totals
from gpuclust.cluster._kmeans.kmeans import KMeans
from gpuclust.cluster._kmeans.kmeans_path import enforce_monotone, refine, steadied
from gpuclust.cluster._kmeans.lloyd import KMeansFit, directions
from gpuclust.metrics._criteria import spherical_bic
from gpuclust.metrics._partition_scores import all_to_host, totals_on_host
from gpuclust.metrics._silhouette import Labellings
from gpuclust.mixture._em import MixtureFit
from gpuclust.mixture._gaussian_mixture import GaussianMixture
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import standardised
from gpuclust.model_selection._dips import mixture_dips
from gpuclust.model_selection._elbow import is_outlier_cluster
from gpuclust.model_selection._job import Fits, Job, estimator_stability
from gpuclust.model_selection._mixture_path import box_bic, fit_mixtures
from gpuclust.model_selection._nonempty_rows import nonempty_rows
from gpuclust.model_selection._recommendation import Choice
from gpuclust.model_selection._sparse_sample import is_projected

_CLOSE_BIC = 10.0  # A larger difference is very strong evidence (Kass and Raftery, 1995).


def kmeans_fits(job: Job) -> Fits:
    """Carry the sample's k-means fits over to all the rows. Each empty row joins cluster 0, at a cost of 1."""
    every = job.data
    if every.has_empty_rows:
        job = replace(job, data=nonempty_rows(job.rows.pairs).source.in_small_blocks(len(job.ks)))
    data, path = job.data, [job.sample_fits.path[k] for k in job.ks]
    if is_projected(data):
        path = _on_all_rows(job, None, _means_of_judged_rows(job, every.subset(job.judged_rows)))
    elif job.sample.n_rows == data.n_rows:
        path = _on_all_rows(job, path, [])
    else:
        path = _on_all_rows(
            job, None, steadied(data, path, job.sample.n_rows, job.rows.pairs.metric.on_directions, job.draws)
        )
    totals = totals_on_host(data, [fit.totals for fit in path])
    scores = {"inertia": [job.rows.inertia(fit.inertia) + (every.n_rows - data.n_rows) for fit in path]}
    scores["bic"] = [spherical_bic(data, own, job.rows.scale) for own in totals]
    centers = [fit.centers for fit in path]
    fits = {
        fit.k: (_as_input(own / job.rows.scale), fit.n_iter, cost)
        for fit, own, cost in zip(path, all_to_host(data, centers), scores["inertia"], strict=True)
    }
    of_block, sizes = partial(nearest_in_fits, fits=centers), [fit.totals.weights for fit in path]
    if data.n_rows < every.n_rows:
        of_every_row = list(every.reduce(totals_by_labels, of_block, job.ks))
        totals, sizes = totals_on_host(data, of_every_row), [own.weights for own in of_every_row]
    labellings = _labellings(every, of_block, sizes)
    model = partial(_kmeans_model, job.X, job.parameters, fits)
    return Fits(labellings, totals, scores, job.finding, model, job.evidence.stability)


def _means_of_judged_rows(job: Job, judged: Source) -> list[Array]:
    """Turn the clusters that were found in a projection into centres among the rows' own columns."""
    block, centers = judged.whole(), []
    for k in job.ks:
        means = label_totals(block, block.backend.asarray(job.evidence.labels(k)), k).means
        fallback = block.points(block.backend.arange(k))
        centers.append(directions(judged, means, fallback) if job.sample_fits.spherical else means)
    return centers


def _as_input(centers: Array) -> Array:
    return centers.to_scipy() if isinstance(centers, SparseRows) else centers


def totals_by_labels(block: Block, of_block: Callable[[Block], Array], ks: list[int]) -> PerFit:
    """Sum a block's clusters in each of the labellings that `of_block` gives."""
    labels = of_block(block)
    return PerFit(label_totals(block, labels[at, :], k) for at, k in enumerate(ks))


def _on_all_rows(job: Job, path: list[KMeansFit] | None, starts: list[Array]) -> list[KMeansFit]:
    """Refine the starts on all the rows, unless `path` already holds fits to those, and keep the inertia falling."""
    spherical = job.rows.pairs.metric.on_directions
    return enforce_monotone(job.data, path or refine(job.data, starts, spherical, job.advance), spherical, job.draws)


def _kmeans_model(X: Any, parameters: dict[str, Any], fits: dict[int, tuple[Array, int, float]], k: int) -> KMeans:
    centers, n_iter, inertia = fits[k]
    model = KMeans(k, **parameters)._set_fit(X, centers, n_iter)
    if not math.isclose(model.inertia_, inertia, rel_tol=1e-6, abs_tol=1e-12 * fits[1][2] + 1e-300):
        raise changed_since_sweep()
    return model


def changed_since_sweep() -> ValueError:
    """Make the error for a model that is asked for after X has changed."""
    return ValueError("X has been changed since the sweep, so its rows can no longer be labelled. Sweep again.")


def mixture_fits(job: Job) -> Fits:
    """Fit a mixture for each k, from k-means fits to the standardised sample, and choose among them by BIC."""
    assert job.mixture is not None
    model, standard = job.mixture, standardised(job.mixture)
    # No narrower than this, a component on one rounded value has no more than that value's share as its density.
    model.ridge = model.backend.xp.maximum(model.ridge, (job.sample_fits.grid * standard.units) ** 2 / (2 * math.pi))
    centers = [job.sample_fits.path[k].centers for k in job.ks]
    fits = fit_mixtures(job.data, job.sample, model, centers, job.draws, job.advance)

    def choose(bic: list[float], totals: list[ClusterTotals]) -> Choice:
        return _with_evidence(job, _by_bic(job, bic, totals, box_bic(job.sample_fits, model)), fits)

    return scored_mixtures(job, model, fits, [own * standard.units + standard.origin for own in centers], choose)


def scored_mixtures(
    job: Job,
    model: MixtureModel,
    fits: list[MixtureFit],
    starts: list[Array],
    choose: Callable[[list[float], list[ClusterTotals]], Choice],
) -> Fits:
    """Score each k's mixture on all the rows, beside k-means from its `starts`, and `choose` by BIC and totals."""
    data, ks, kind = job.data, job.ks, model.kind
    labellers = [partial(likeliest_components, components=fit.components) for fit in fits]

    def measure(block: Block) -> PerFit:
        likelihoods = PerFit(log_likelihood(block, fit.components) for fit in fits)
        totals = PerFit(label_totals(block, label(block), k) for label, k in zip(labellers, ks, strict=True))
        return PerFit([likelihoods, totals])

    likelihoods, totals = data.reduce(measure)
    penalties = [kind.n_mixture_parameters(k, data.n_features) * math.log(data.n_rows) for k in job.ks]
    bic = [penalty - 2 * likelihood for penalty, likelihood in zip(penalties, likelihoods, strict=True)]
    # A mixture's own hard labels can do worse as k grows, so the inertia is that of k-means from the same starts.
    path = _on_all_rows(job, None, starts)
    labellings = labellings_by(data, labellers, [own.weights for own in totals])
    totals = totals_on_host(data, list(totals))
    choice = choose(bic, totals)
    on_host = {k: fit.on_host() for k, fit in zip(job.ks, fits, strict=True)}
    scores = {"inertia": [fit.inertia for fit in path], "bic": bic}
    make_model = partial(_mixture_model, job.X, job.parameters, on_host)
    return Fits(labellings, totals, scores, choice, make_model, estimator_stability(job, labellings, GaussianMixture))


def _with_evidence(job: Job, choice: Choice, fits: list[MixtureFit]) -> Choice:
    """A mixture needs several components for one skewed lump too, so BIC alone is no evidence of clusters."""
    if choice.k == 1:
        return choice
    judged, fit = job.data.subset(job.judged_rows).whole(), fits[job.ks.index(choice.k)]
    labels = to_host(likeliest_components(judged, fit.components))
    dips = mixture_dips(job.evidence.unrounded, labels)
    if dips.significant:
        because = f"{choice.because}, and the density dips between its components"
        return replace(choice, evidence="clear" if dips.everywhere else "weak", because=because)
    if job.finding.k > 1:
        return choice
    because = f"{choice.k} Gaussians fit best, but the density has no dip between them, so they may describe one lump"
    return Choice(1, "none", because, [choice.k, *choice.alternatives])


def _by_bic(job: Job, bic: list[float], totals: list[ClusterTotals], of_noise: float) -> Choice:
    """Choose k by BIC. A component on an outlier has a huge likelihood, so only the other components count."""
    n_rows, d = job.data.n_rows, job.data.n_features
    real = [
        [size for size in own.weights.tolist() if not is_outlier_cluster(size, n_rows, k)]
        for k, own in zip(job.ks, totals, strict=True)
    ]
    n_real = [max(1, len(sizes)) for sizes in real]
    # The likelihood is also huge for a component with too few rows for a covariance of its own.
    least = {"full": 2 * d + 1, "tied": 0}.get(job.parameters["covariance_type"], 3)
    sound = [at for at, sizes in enumerate(real) if not at or min(sizes, default=0) > least]
    ranked = list(dict.fromkeys(n_real.index(n_real[at]) for at in sorted(sound, key=bic.__getitem__)))
    best, others = ranked[0], [job.ks[at] for at in ranked[1:] if at]
    if not best:
        return Choice(1, "none", "by BIC, one Gaussian fits as well as any mixture", others[:1])
    if of_noise <= min(bic[at] for at in sound):
        return Choice(1, "none", "by BIC, uniform noise fits as well as any mixture", [job.ks[best]])
    because = "its mixture has the lowest BIC, below that of one Gaussian and of uniform noise"
    close = [k for k in others if bic[job.ks.index(k)] < bic[best] + _CLOSE_BIC]
    return Choice(job.ks[best], "weak", because, close, job.ks[best] - n_real[best])


def _mixture_model(X: Any, parameters: dict[str, Any], fits: dict[int, MixtureFit], k: int) -> GaussianMixture:
    return GaussianMixture(k, **parameters)._set_fit(X, fits[k])


def labellings_by(data: Source, labellers: list[Any], sizes: list[Array]) -> Labellings:
    """Describe labellings that are worked out for each block by these functions, instead of being stored."""

    def of_block(block: Block) -> Array:
        return data.backend.xp.stack([label(block) for label in labellers])

    return _labellings(data, of_block, sizes)


def _labellings(data: Source, of_block: Callable[[Block], Array], sizes: list[Array]) -> Labellings:
    return Labellings(of_block, lambda rows: of_block(data.subset(rows).whole()), sizes)
