"""Choosing among k-means, density and mixtures. The simplest that shows its clusters clearly is taken."""

import math
from dataclasses import replace
from functools import partial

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
from gpuclust.model_selection._density_method import TREE_ROWS, DensityPath, density_fits
from gpuclust.model_selection._dips import DEEP, mixture_dips
from gpuclust.model_selection._host_sample import fixed_draws, nearest_labels, real_clusters, some_rows
from gpuclust.model_selection._job import Fits, Job, Plan
from gpuclust.model_selection._recommendation import Choice

# These sizes keep the choice within three times the cost of a sweep of k-means (benchmark "choosing_k").
_FEW_COLUMNS, _WIDE_TREE_ROWS = 3, 3072
_MIXTURE_ROWS, _MIXTURE_COLUMNS, _MOST_COMPONENTS = 2048, 16, 8
_DEEPER = 1.5

_WHY = {
    "kmeans": "k-means was chosen, because neither HDBSCAN nor a Gaussian mixture parts the rows more clearly.",
    "kmedoids": "k-medoids was chosen, because HDBSCAN parts the rows no more clearly.",
    "hdbscan": "HDBSCAN was chosen, because round clusters would not follow the valleys of density.",
    "gmm": "A Gaussian mixture was chosen, because the clusters are not round and no deep valley parts them.",
}


def choose_method(job: Job, by_centers: Plan) -> Plan:
    """Keep the plan that clusters round centres, unless HDBSCAN or a mixture has a better case."""
    plan = _better_plan(job, by_centers) or by_centers
    return replace(plan, why=_WHY[plan.method] if plan.choice.k > 1 else "")


def _better_plan(job: Job, by_centers: Plan) -> Plan | None:
    found, path = job.finding, DensityPath(job, TREE_ROWS if job.data.n_features <= _FEW_COLUMNS else _WIDE_TREE_ROWS)
    sharp = found.elbow.step.n_real if found.elbow and found.elbow.sharp else 0
    choice = path.choose(job.ks, least=max(sharp, 2))
    by_density = Plan("hdbscan", choice, partial(density_fits, path, choice))
    firm = choice.k > 1 and path.stands_out(choice.beyond or choice.k)
    if sharp:
        better = firm and (choice.k > sharp or path.depth(choice.k) > _DEEPER * _kmeans_depth(job, path))
        return by_density if better else None
    if found.beyond:
        return None
    if firm:
        return by_density
    by_mixture = _mixture_plan(job) if by_centers.method == "kmeans" else None
    return by_mixture or (by_density if choice.k > 1 and not found.elbow else None)


def _kmeans_depth(job: Job, path: DensityPath) -> float:
    """Measure the valleys between the chosen k-means clusters. Outlier clusters go to the nearest other one."""
    if not job.rows.pairs.has_coordinates:
        return math.inf
    points, centers = to_host(path.pairs.block.points()), job.sample_fits.host_centers[job.finding.k]
    return path.valleys.depth(nearest_labels(points, centers[real_clusters(nearest_labels(points, centers))]))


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


def _mixture_plan(job: Job) -> Plan | None:
    """Add components until BIC stops falling. The mixture must have deep dips that k-means has not already found."""
    d, found = job.data.n_features, job.finding
    most = min(_MOST_COMPONENTS, job.data.n_rows // (10 * d + 10))
    plain = job.rows.scale == 1 and not job.rows.pairs.metric.on_directions
    if not plain or not 1 < d <= _MIXTURE_COLUMNS or found.k > most or most < 2:
        return None
    mixtures = _SampleMixtures(job)
    k = next((k for k in range(1, most + 1) if mixtures.bic(k + 1) >= mixtures.bic(k)), 1)
    if k == 1 or k not in job.ks:
        return None
    dips = mixture_dips(mixtures.points, to_host(likeliest_components(mixtures.block, mixtures[k].components)))
    if dips.mean <= DEEP or (k <= found.k and job.evidence.dips(found.k).least > DEEP):
        return None
    because = "another component no longer lowers the BIC, and the density dips between the components"
    choice = Choice(k, "clear" if dips.everywhere else "weak", because)

    def fit(job: Job) -> Fits:
        starts = [job.sample_fits.path[k].centers for k in job.ks]
        return scored_mixtures(job, mixtures.model, [mixtures[k] for k in job.ks], starts, lambda *scores: choice)

    return Plan("gmm", choice, fit, most_k=most)
