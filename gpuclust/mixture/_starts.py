"""Where EM starts, whatever the unit of each column.

A start is a partition of the rows, found by k-means in coordinates that have no units. Standardised coordinates keep
round groups apart. Whitened ones also part long parallel groups, which k-means would otherwise cut across. EM runs
from both, and keeps the likelier fit. On large data that happens on a sample, and only the winner sees all the rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import Components, Moments
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.mixture import labelled_moments
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.sampling import rows_by_chance
from gpuclust.cluster._kmeans.kmeans_auto import rough_kmeans
from gpuclust.cluster._kmeans.lloyd import no_progress
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus, random_rows
from gpuclust.mixture._em import MixtureFit, em
from gpuclust.mixture._m_step import MixtureModel, m_step, stacked_moments

Seeding = Callable[[Source, int, Draws], Array]

SEEDINGS: dict[str, Seeding] = {
    "kmeans": rough_kmeans,
    "k-means++": kmeans_plus_plus,
    "random": random_rows,
    "random_from_data": random_rows,
}
SAMPLE_MAX_ITER, SAMPLE_TOL = 100, 1e-3
_LEAST_SAMPLE, _ROWS_PER_COMPONENT, _ROWS_PER_COLUMN = 4096, 128, 16
_NULL_VARIANCE = 1e-10  # A direction with this share of the largest variance is rounding, and whitening drops it.


@dataclass(frozen=True)
class Coordinates:
    """The affine map from a row x to `(x - origin) / units`, followed by `@ whitener` if there is one."""

    origin: Array
    units: Array
    whitener: Array | None = None

    def of_points(self, points: Array) -> Array:
        standard = (points - self.origin) / self.units
        return standard if self.whitener is None else standard @ self.whitener

    def of_block(self, block: Block, magnitude: float = 0.0) -> Block:
        """Copy a block into these coordinates. Points that it is compared with are at most `magnitude` in size."""
        points = self.of_points(block.points())
        largest = max(float(block.backend.xp.max(block.backend.xp.abs(points))), magnitude)
        return Block(block.backend, points, largest, block.weights, start=block.start)

    def of_sample(self, sample: Source) -> Source:
        return Source([self.of_block(sample.whole())])


def standardised(model: MixtureModel) -> Coordinates:
    """Give each column a unit of its own. A spherical mixture compares its columns, so there they share one."""
    xp, scales = model.backend.xp, model.scales
    return Coordinates(
        scales.means, xp.full_like(scales.units, 1.0) * xp.max(scales.units) if model.kind.isotropic else scales.units
    )


def whitened(model: MixtureModel, sample: Source) -> Coordinates:
    """Make the sample's covariance the identity, by the symmetric root, which no choice of axes affects."""
    xp, block, scales = model.backend.xp, sample.whole(), model.scales
    points = Coordinates(scales.means, scales.deviations).of_points(block.points())
    variances, axes = xp.linalg.eigh(block.weigh(points.T) @ points / xp.sum(block.row_weights()))
    real = variances > _NULL_VARIANCE * xp.max(variances)
    return Coordinates(scales.means, scales.deviations, axes / xp.sqrt(xp.where(real, variances, xp.inf)) @ axes.T)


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
    xp, layout = data.backend.xp, FitLayout(data.backend, tuple(centers.shape[0] for _, centers in partitions))
    magnitude = max(float(xp.max(xp.abs(centers))) for _, centers in partitions)
    full = model.kind.full

    def e_step(block: Block, anchors: Array) -> Moments:
        parts, last = [], None
        for (coordinates, centers), span in zip(partitions, layout.spans, strict=True):
            if coordinates is not last:
                mapped, last = coordinates.of_block(block, magnitude), coordinates
            parts.append(labelled_moments(block, nearest_centers(mapped, centers), full, anchors[span, :]))
        return stacked_moments(block, parts)

    anchors = xp.tile(model.scales.means[None, :], (sum(layout.sizes), 1)) if anchors is None else anchors
    return m_step(model, layout, partial(data.in_small_blocks(data.n_features).reduce, e_step), anchors).mixtures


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
    systems = [standardised(model)]
    if seeding is rough_kmeans and model.kind.full and data.n_features > 1:
        systems.append(whitened(model, sample))
    partitions = [
        (coordinates, seeding(mapped, k, draws))
        for coordinates in systems
        for mapped in [coordinates.of_sample(sample)] * n_runs
    ]
    starts = list(map(adjust, starts_at(sample, model, partitions)))
    runs = [starts[run::n_runs] for run in range(n_runs)]
    if sample.n_rows < data.n_rows and max_iter:
        runs = [[fit.components] for fit in em(sample, model, runs, SAMPLE_MAX_ITER, SAMPLE_TOL, no_progress)]
    return em(data, model, runs, max_iter, tol, on_iteration)


def _one_gaussian(data: Source, model: MixtureModel) -> Components:
    full = model.kind.full

    def e_step(block: Block, anchors: Array) -> Moments:
        labels = block.backend.full(block.n_rows, 0, block.backend.xp.int32)
        return stacked_moments(block, [labelled_moments(block, labels, full, anchors)])

    layout = FitLayout(data.backend, (1,))
    return m_step(model, layout, partial(data.reduce, e_step), model.scales.means[None, :]).mixtures[0]
