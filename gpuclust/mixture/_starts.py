"""Where EM starts, whatever the unit of each column.

A start is a partition of the rows, found by k-means in coordinates that have no units. Standardised coordinates keep
round groups apart. Whitened ones also part long parallel groups, which k-means would otherwise cut across. EM runs
from both, and keeps the likelier fit. On large data that happens on a sample, and only the winner sees all the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import Components, Moments
from gpuclust._kernels.mixture_tasks import stacked_moments
from gpuclust._primitives.mixture import labelled_moments
from gpuclust._primitives.mixture_layout import MixtureLayout
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.sampling import even_sample, rows_by_chance
from gpuclust.cluster._kmeans.kmeans_auto import FEW_CENTERS, STRETCH
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, first_lowest, no_progress
from gpuclust.cluster._kmeans.relocation import relocate
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus, random_rows, spread_out
from gpuclust.mixture._column_scales import stretches
from gpuclust.mixture._em import MixtureFit, em
from gpuclust.mixture._m_step import MixtureModel, m_step

Seeding = Callable[[Source, int, Draws], Array]

_KMEANS_ROWS, _KMEANS_ROWS_PER_CENTER, _KMEANS_STARTS, _KMEANS_ROUNDS = 1024, 64, 3, 8
_BRIEFLY, _BETWEEN_RELOCATIONS = Stopping(2, 0.0, stretch=STRETCH), Stopping(6, 0.0, 1e-2, STRETCH)


def rough_kmeans(data: Source, k: int, draws: Draws) -> Array:
    """Find centres that lie in the right groups of a small sample, which is all that EM needs of them.

    Very few centres get several starts, each only long enough to tell the best, and more centres get relocation.
    """
    sample = even_sample(data, max(_KMEANS_ROWS, _KMEANS_ROWS_PER_CENTER * k), draws)
    starts = [spread_out(sample, k, draws) for _ in range(_KMEANS_STARTS if k <= FEW_CENTERS else 1)]
    lloyd = Lloyd(sample, starts, spherical=False)
    if k <= FEW_CENTERS:
        lloyd.run(_BRIEFLY)
    else:
        relocate(lloyd.run(_BETWEEN_RELOCATIONS), _BETWEEN_RELOCATIONS, _KMEANS_ROUNDS, 0, draws)
    return lloyd.layout.unstack(lloyd.state.means)[first_lowest(lloyd.state.scatters)]


def whitened_kmeans(data: Source, k: int, draws: Draws) -> Array:
    """Do as `rough_kmeans` does for few centres. Whitening blurs many groups together, so many get a cheaper start."""
    if k <= FEW_CENTERS:
        return rough_kmeans(data, k, draws)
    return Lloyd(data, [random_rows(data, k, draws)], spherical=False).run(_BRIEFLY).state.means


SEEDINGS: dict[str, Seeding] = {
    "kmeans": rough_kmeans,
    "k-means++": kmeans_plus_plus,
    "random": random_rows,
    "random_from_data": random_rows,
}
SAMPLE_MAX_ITER, SAMPLE_TOL = 100, 1e-3
_LEAST_SAMPLE, _ROWS_PER_COMPONENT, _ROWS_PER_COLUMN = 2048, 128, 16
_HOPELESS, _SAME_PARTITION = 0.1, 1e-6  # These are differences in mean log-likelihood.
_MAX_TURNED = 16  # With more columns, a sample's kurtosis is too noisy to point anywhere.
_MAX_STRETCH = 1e3  # An axis that holds only rounding must not be stretched until it counts.
_NULL_VARIANCE = 1e-10  # A direction with this share of the largest variance is rounding, and whitening drops it.


@dataclass(frozen=True)
class Coordinates:
    """The affine map from a row x to `(x - origin) / units`, followed by `@ whitener` if there is one."""

    origin: Array
    units: Array
    whitener: Array | None = None

    def of_points(self, points: Array) -> Array:
        return self._scaled(points - self.origin)

    def of_block(self, block: Block, magnitude: float = 0.0) -> Block:
        """Copy a block into these coordinates. Points that it is compared with are at most `magnitude` in size."""
        points = self._scaled(block.offsets(slice(None), self.origin))
        largest = max(float(block.backend.xp.max(points)), -float(block.backend.xp.min(points)), magnitude)
        return Block(block.backend, points, largest, block.weights, start=block.start)

    def of_sample(self, sample: Source) -> Source:
        return Source([self.of_block(sample.whole())])

    def _scaled(self, offsets: Array) -> Array:
        offsets /= self.units
        return offsets if self.whitener is None else offsets @ self.whitener


def standardised(model: MixtureModel) -> Coordinates:
    """Give each column a unit of its own. A spherical mixture compares its columns, so there they share one."""
    xp, scales = model.backend.xp, model.scales
    return Coordinates(
        scales.means, xp.full_like(scales.units, 1.0) * xp.max(scales.units) if model.kind.isotropic else scales.units
    )


def whitened(model: MixtureModel, sample: Source) -> Coordinates:
    """Make the sample's covariance the identity, as far as this kind of mixture models it.

    That leaves the axes free to turn, so they are turned to where the kurtosis is most extreme (Cardoso, 1989), which
    is across any parallel groups. Each axis is then stretched by how far from normal it is, as a column would be.
    """
    xp, block, scales = model.backend.xp, sample.whole(), model.scales
    standard = Coordinates(scales.means, scales.deviations)
    if not model.kind.full:
        return standard
    points, shares = standard.of_points(block.points()), block.row_weights() / xp.sum(block.row_weights())
    variances, axes = xp.linalg.eigh((points.T * shares) @ points)
    real = variances > _NULL_VARIANCE * xp.max(variances)
    whitener = axes / xp.sqrt(xp.where(real, variances, xp.inf))
    if block.n_features > _MAX_TURNED:
        return replace(standard, whitener=whitener)
    points = points @ whitener
    turn = xp.linalg.eigh((points.T * (shares * row_dots(xp, points, points))) @ points)[1]
    stretch = xp.minimum(stretches(Source([replace(block, values=points @ turn)])), _MAX_STRETCH)
    return replace(standard, whitener=whitener @ turn * stretch)


def sample_for(data: Source, model: MixtureModel, size: int, draws: Draws) -> Source:
    """Draw about `size` weighted rows that keep far groups, or take all the rows if they are not many more.

    Half of the probability is spread evenly, and half goes by squared standardised distance from the mean (Bachem,
    Lucic and Krause, 2018).
    """
    if 2 * size > data.n_rows:
        return data.in_memory()
    coordinates, per_row = Coordinates(model.scales.means, model.scales.deviations), size / 2 / model.scales.weight

    def chances(block: Block) -> Array:
        def squares(rows: slice) -> Array:
            points = coordinates.of_points(block.points(rows))
            return row_dots(block.backend.xp, points, points)

        found = block.backend.fill_tiles(
            block.backend.empty(block.n_rows), squares, block.backend.tile_rows(4 * block.n_features)
        )
        return block.weigh(per_row * (1 + found / block.n_features))

    drawn = rows_by_chance(data, chances, draws)
    # A few rows may hold nearly all the weight, and leave too few others drawn.
    return data.subset(*drawn) if 4 * drawn[0].shape[0] >= size else sample_for(data, model, 4 * size, draws)


def start_at(data: Source, model: MixtureModel, centers: Array) -> Components:
    """Make the mixture of the rows nearest to each of the `centers`, in standardised coordinates."""
    coordinates = standardised(model)
    return starts_at(data, model, [(coordinates, coordinates.of_points(centers))], centers)[0]


def starts_at(
    data: Source, model: MixtureModel, partitions: Sequence[tuple[Coordinates, Array]], anchors: Array | None = None
) -> list[Components]:
    """Make a mixture for each pair of coordinates and centres in them, from the rows nearest to each centre.

    A component that gets no rows has its anchor as its mean. The default anchor is the mean of all the rows.
    """
    xp, layout = data.backend.xp, MixtureLayout(data.backend, tuple(centers.shape[0] for _, centers in partitions))
    magnitude = max(float(xp.max(xp.abs(centers))) for _, centers in partitions)
    full = model.kind.full

    def e_step(block: Block, anchors: Array) -> Moments:
        parts, last = [], None
        for (coordinates, centers), span in zip(partitions, layout.spans, strict=True):
            if coordinates is not last:
                mapped, last = coordinates.of_block(block, magnitude), coordinates
            parts.append(labelled_moments(block, nearest_centers(mapped, centers), full, anchors[span, :]))
        return stacked_moments(block.backend, layout, parts)

    anchors = xp.tile(model.scales.means[None, :], (sum(layout.sizes), 1)) if anchors is None else anchors
    return m_step(model, layout, partial(data.in_small_blocks(data.n_features).reduce, e_step), anchors).mixtures


def contenders(rivals: list[Components]) -> list[Components]:
    """Leave out the starts that EM need not try: those far less likely than the best, and repeats of the first.

    A partition's own likelihood, with each row wholly in its component, follows from the components at no cost.
    """
    xp = rivals[0].xp
    scores = [float(xp.sum(each.weights * xp.where(each.weights > 0, each.log_constants(), 0.0))) for each in rivals]
    is_new = [not at or abs(score - scores[0]) > _SAME_PARTITION for at, score in enumerate(scores)]
    least = max(scores) - _HOPELESS
    return [start for start, score, new in zip(rivals, scores, is_new, strict=True) if new and score >= least]


def fit_from_seeds(
    data: Source,
    model: MixtureModel,
    k: int,
    n_runs: int,
    seeding: Seeding,
    adjust: Callable[[Components], Components],
    draws: Draws,
    max_iter: int,
    tol: float,
    on_iteration: Callable[[], object],
) -> list[MixtureFit]:
    """Fit `n_runs` mixtures together, each from starts of its own, to which `adjust` is applied first."""
    per_component = max(_ROWS_PER_COMPONENT, _ROWS_PER_COLUMN * data.n_features * model.kind.full)
    sample = sample_for(data, model, max(_LEAST_SAMPLE, k * per_component), draws) if k > 1 else None
    if sample is None:
        return em(data, model, [[adjust(_one_gaussian(data, model))]], max_iter, tol, on_iteration)
    systems = [(standardised(model), seeding)]
    if seeding is rough_kmeans and not model.kind.isotropic and data.n_features > 1:
        systems.append((whitened(model, sample), whitened_kmeans))
    partitions = [
        (coordinates, find_centers(mapped, k, draws))
        for coordinates, find_centers in systems
        for mapped in [coordinates.of_sample(sample)] * n_runs
    ]
    starts = list(map(adjust, starts_at(sample, model, partitions)))
    runs = [contenders(starts[run::n_runs]) for run in range(n_runs)]
    if sample.n_rows < data.n_rows and max_iter:
        runs = [[fit.components] for fit in em(sample, model, runs, SAMPLE_MAX_ITER, SAMPLE_TOL, no_progress)]
    return em(data, model, runs, max_iter, tol, on_iteration)


def _one_gaussian(data: Source, model: MixtureModel) -> Components:
    full, layout = model.kind.full, MixtureLayout(data.backend, (1,))

    def e_step(block: Block, anchors: Array) -> Moments:
        labels = block.backend.full(block.n_rows, 0, block.backend.xp.int32)
        return stacked_moments(block.backend, layout, [labelled_moments(block, labels, full, anchors)])

    return m_step(model, layout, partial(data.reduce, e_step), model.scales.means[None, :]).mixtures[0]
