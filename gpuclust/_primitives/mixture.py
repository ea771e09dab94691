"""One pass of EM over a block, and each row's posterior. No array of rows x components is kept unless asked for."""

from collections.abc import Callable
from typing import TypeVar

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import Components, Moments, diagonals
from gpuclust._kernels.mixture_tasks import rows_per_task, sum_moments
from gpuclust._kernels.request import SMALL_DATA, Request
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import run_on_body, select

Result = TypeVar("Result")

_FLOAT32_PAYS_FROM = 2**25  # products in a pass


def expected_moments(block: Block, components: Components, anchors: Array) -> Moments:
    """Sum the moments of the rows, each shared among the `components` by their responsibilities.

    With float32 `anchors`, a kernel does the arithmetic within each tile of rows in float32.
    """

    def measure(body: Body) -> Moments:
        posteriors = body.posteriors(block, components, anchors.dtype)
        return sum_moments(body.moments, block, posteriors, anchors, components.full)

    return _run(block, anchors, components.full, measure)


def labelled_moments(block: Block, labels: Array, full: bool, anchors: Array) -> Moments:
    """Sum the moments of the rows that have each label."""

    def measure(body: Body) -> Moments:
        memberships = body.memberships(block, labels, anchors.shape[0], anchors.dtype)
        return sum_moments(body.moments, block, memberships, anchors, full)

    return _run(block, anchors, full, measure)


def total_moments(block: Block, anchor: Array) -> Moments:
    """Sum the full moments of all the rows, as those of one component. Tiles may be summed in the anchor's dtype."""
    request = Request("total_moments", block.n_features, in_float32=anchor.dtype == block.backend.xp.float32)
    return select(block, request).total_moments(block, anchor)


def float32_pays(data: Source, components: Components) -> bool:
    """Say whether the data is float32, and a pass so large that summing its tiles in float32 is worth the checks."""
    large = data.n_rows * data.n_features > SMALL_DATA and data.n_rows * components.factors.size >= _FLOAT32_PAYS_FROM
    return data.single and data.magnitude < 2**26 and large


def float32_will_do(components: Components) -> Array:
    """Say for each component whether float32 stays in range, and keeps about five digits of every variance."""
    xp, factors = components.xp, components.factors
    precisions = row_dots(xp, factors, factors) if components.full else factors * factors
    collinearity = precisions * diagonals(xp, components.covariances)
    return xp.all((collinearity < 2**10) & (xp.abs(components.means) < 2**26) & (precisions < 2**52), axis=1)


def log_densities(block: Block, components: Components) -> Array:
    """Compute the log density of the mixture at each row."""
    return _for_each_row(
        block, components, block.backend.empty(block.n_rows), lambda responsibilities, densities: densities
    )


def log_likelihood(block: Block, components: Components, per: float = 1.0) -> float:
    """Sum the weighted log densities, each first divided by `per`, so that a mean cannot overflow."""
    return float(block.backend.xp.sum(block.weigh(log_densities(block, components) / per)))


def likeliest_components(block: Block, components: Components) -> Array:
    """Give each row the int32 index of its likeliest component, the lower one on a tie."""
    xp = block.backend.xp
    out = block.backend.empty(block.n_rows, xp.int32)
    return _for_each_row(
        block, components, out, lambda responsibilities, densities: xp.argmax(responsibilities, axis=0)
    )


def responsibility_matrix(block: Block, components: Components) -> Array:
    """Compute the (n_rows, k) responsibilities, in the block's dtype."""
    shape, alternative = (block.n_rows, components.means.shape[0]), "Use predict, or fewer rows at a time."
    out = checked_matrix(block.backend, shape, block.values.dtype, "probabilities", alternative)
    return _for_each_row(block, components, out, lambda responsibilities, densities: responsibilities.T)


def _run(block: Block, anchors: Array, full: bool, job: Callable[[Body], Result]) -> Result:
    n_others, single = anchors.shape[0] * (block.n_features if full else 1), anchors.dtype == block.backend.xp.float32
    return run_on_body(block, Request("mixture", n_others, full=full, in_float32=single), job)


def _for_each_row(block: Block, components: Components, out: Array, pick: Callable[[Array, Array], Array]) -> Array:
    xp = block.backend.xp

    def fill_all(body: Body) -> Array:
        posteriors = body.posteriors(block, components, xp.float64)

        def fill(part: slice) -> None:
            for span, responsibilities, densities in posteriors(part):
                picked = pick(responsibilities[:, : span.stop - span.start], densities)
                out[span, ...] = xp.astype(picked, out.dtype, copy=False)

        list(block.backend.map_tiles(fill, block.n_rows, rows_per_task(block, components.means, components.full)))
        return out

    return _run(block, components.means, components.full, fill_all)
