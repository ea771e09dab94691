"""Choosing among k-means, density and mixtures, by which has the strongest evidence for its clusters."""

import math
from dataclasses import replace

import numpy as np

from gpuclust._backend.arrays import to_host
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.mixture import likeliest_components
from gpuclust.cluster._kmeans.lloyd import no_progress
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.mixture._em import MixtureFit
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import SAMPLE_MAX_ITER, SAMPLE_TOL, fit_from_seeds, rough_kmeans
from gpuclust.model_selection._center_methods import scored_mixtures
from gpuclust.model_selection._density_method import FEW_COLUMNS, TREE_ROWS, DensityPath, density_plan
from gpuclust.model_selection._dips import Dips, mixture_dips
from gpuclust.model_selection._evidence import PLAIN_BEND
from gpuclust.model_selection._host_sample import (
    fixed_draws,
    host_points,
    nearest_labels,
    real_clusters,
    some_rows,
    taken,
)
from gpuclust.model_selection._job import Fits, Job, Plan
from gpuclust.model_selection._recommendation import Choice
from gpuclust.model_selection._sparse_sample import is_projected

# These sizes keep the choice within three times the cost of a sweep of k-means (benchmark "choosing_k").
_WIDE_TREE_ROWS = 3072
_MIXTURE_ROWS, _MIXTURE_COLUMNS, _MOST_COMPONENTS = 2048, 16, 8
_MORE_CUT = 1.5  # For the same k, a model's borders give way to HDBSCAN's if they part this many times the neighbours.
_INSIDE = 0.9  # Components follow HDBSCAN's valleys if this share of the rows lie in their component's main cluster.
# The likelihood has an elbow if two components gain this many times what the next does, which counts as at least this.
_SHARP_GAIN, _LEAST_GAIN = 30, 0.01

_WHY = {
    "kmeans": "k-means was chosen, because no other method that was tried parts the rows more clearly.",
    "kmedoids": "k-medoids was chosen, because HDBSCAN parts the rows no more clearly.",
    "hdbscan": "HDBSCAN was chosen, because round clusters would not follow the valleys of density.",
    "gmm": "A Gaussian mixture was chosen, because the clusters are elliptical, and no other method parts them better.",
}


def choose_method(job: Job, by_centers: Plan) -> Plan:
    """Keep the plan that clusters round centres, unless HDBSCAN or a mixture has a better case."""
    plan = _better_plan(job, by_centers) or by_centers
    return replace(plan, why=_WHY[plan.method] if plan.choice.k > 1 else "")


def _better_plan(job: Job, by_centers: Plan) -> Plan | None:
    """Go down from the strongest kind of evidence to the weakest, and return None where k-means has it."""
    found, n_round = job.finding, job.finding.k - job.finding.n_outlier_clusters
    if found.beyond or is_projected(job.data):  # A projection opens valleys that the rows themselves need not have.
        return None
    path = DensityPath(job, TREE_ROWS if job.data.n_features <= FEW_COLUMNS else _WIDE_TREE_ROWS)
    is_tied = path.k == n_round > 1 and _kmeans_cut(job, path) <= _MORE_CUT * path.n_cut()
    if found.is_sharp:
        return density_plan(path, job.ks) if path.is_clear and path.k >= n_round and not is_tied else None

    bends = bool(found.elbow and found.elbow.beyond_smooth > PLAIN_BEND)
    has_dips = found.k > 1 and job.evidence.dips(found.k).significant
    mixture = _Mixture(job) if by_centers.method == "kmeans" and _takes_mixture(job) else None
    if mixture and mixture.dips.everywhere and mixture.refines(path) and not (bends and n_round >= mixture.k):
        return mixture.plan("clear", "another component no longer lowers the BIC, and the density dips between them")
    # Clusters that touch have no valley to speak of, so an elbow at a larger k outranks valleys that are in doubt.
    has_elbow = (bends and not path.is_clear) or (found.elbow and has_dips and path.n_clear == 1)
    if is_tied or (n_round > path.k > 1 and (has_elbow or path.is_blind)):
        return None
    only_tight = found.k > 1 and not has_dips and not path.is_blind
    if only_tight and mixture and mixture.is_sharp and path.n_clear == 1:
        return mixture.plan("weak", "the likelihood rises steeply up to that many components, and hardly at all after")
    if only_tight:
        path.accept_deepest()
    return density_plan(path, job.ks) if path.k > 1 else None


def _kmeans_cut(job: Job, path: DensityPath) -> float:
    """Count the neighbours that the chosen k-means clusters part. Outlier clusters go to the nearest other one."""
    if not job.rows.pairs.has_coordinates:
        return 0
    points, centers = host_points(path.pairs.block), job.sample_fits.host_centers[job.finding.k]
    return path.n_cut(nearest_labels(points, taken(centers, real_clusters(nearest_labels(points, centers)))))


def _takes_mixture(job: Job) -> bool:
    plain = job.rows.scale == 1 and not job.rows.pairs.metric.on_directions and not job.data.is_sparse
    return plain and 1 < job.data.n_features <= _MIXTURE_COLUMNS


class _SampleMixtures(dict[int, MixtureFit]):
    """The Gaussian mixture for each k on a small sample, fitted when it is first looked up."""

    def __init__(self, job: Job) -> None:
        backend, self.points = job.data.backend, job.evidence.unrounded
        self.points = self.points[some_rows(len(self.points), _MIXTURE_ROWS)]
        self.block = Block(backend, backend.asarray(self.points), max(job.data.magnitude, abs(self.points).max()))
        self.data = Source([self.block])
        self.model = MixtureModel(self.data, COVARIANCE_TYPES[job.parameters["covariance_type"]], None)

    def __missing__(self, k: int) -> MixtureFit:
        stopping = SAMPLE_MAX_ITER, SAMPLE_TOL, no_progress
        (self[k],) = fit_from_seeds(
            self.data, self.model, k, 1, rough_kmeans, lambda own: own, fixed_draws(), *stopping
        )
        return self[k]

    def bic(self, k: int) -> float:
        n_rows, d = self.points.shape
        return float(
            self.model.kind.n_mixture_parameters(k, d) * math.log(n_rows) - 2 * n_rows * self[k].log_likelihood
        )


class _Mixture:
    """The mixture at which BIC stops falling. Its k is 1 if BIC never stops, or stops outside the range."""

    def __init__(self, job: Job) -> None:
        self._fits = fits = _SampleMixtures(job)
        self._most = min(_MOST_COMPONENTS, job.data.n_rows // (5 * job.data.n_features + 5))
        k = next((k for k in range(1, self._most + 1) if fits.bic(k + 1) >= fits.bic(k)), 1)
        self.k = k = k if k in job.ks else 1
        self.dips, self.is_sharp = Dips(np.empty(0)), False
        if k > 1:
            self.dips = mixture_dips(fits.points, to_host(likeliest_components(fits.block, fits[k].components)))
            # One of the last two components may hold only background, and so gain little.
            before, at, after = (fits[each].log_likelihood for each in (max(1, k - 2), k, k + 1))
            self.is_sharp = at - before > _SHARP_GAIN * max(after - at, _LEAST_GAIN)

    def refines(self, path: DensityPath) -> bool:
        """Say whether the components are as many as HDBSCAN's clusters or more, and seldom reach across its valleys."""
        own = to_host(likeliest_components(path.pairs.block, self._fits[self.k].components))
        shared = np.zeros((self.k, path.k))
        np.add.at(shared, (own, path.labels(path.k)), 1)
        if self.k == path.k:
            return path.n_cut(own) < _MORE_CUT * path.n_cut()
        return bool(self.k > path.k and shared.max(axis=1).sum() > _INSIDE * len(own))

    def plan(self, evidence: str, because: str) -> Plan:
        choice, fits = Choice(self.k, evidence, because), self._fits

        def fit(job: Job) -> Fits:
            starts = [job.sample_fits.path[k].centers for k in job.ks]
            return scored_mixtures(job, fits.model, [fits[k] for k in job.ks], starts, lambda *scores: choice)

        return Plan("gmm", choice, fit, most_k=self._most)
