"""The two steps of EM, and each row's posterior. No array of rows x components is kept unless asked for."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.memory import checked_matrix
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.gaussians import FLOAT32_REACH, Components, CovarianceRule, Moments
from gpuclust._kernels.mixture_tasks import rows_per_task, sum_moments
from gpuclust._kernels.request import SMALL_DATA, Request
from gpuclust._primitives.mixture_layout import MixtureLayout
from gpuclust._primitives.protocol import Body
from gpuclust._primitives.router import run_on_body, select

Result = TypeVar("Result")

_FLOAT32_PAYS_FROM = 2**25  # products in a pass


class Findings(NamedTuple):
    """What an M-step found out about one mixture. The counts are of its components."""

    log_likelihood: float
    """The mean over the rows, under the components that the moments came from."""
    n_dead: int
    n_blurred: int
    n_singular: int
    n_needing_float64: int


def expected_moments(block: Block, layout: MixtureLayout, components: Components, anchors: Array) -> Moments:
    """Sum the moments of the rows for each of the stacked mixtures, sharing each row out by its responsibilities.

    With float32 `anchors`, a kernel does the arithmetic within each tile of rows in float32.
    """
    body = select(block, _request(block, max(layout.sizes), components.full, anchors))
    return body.joint_moments(block, layout, components, anchors)


def update_components(
    layout: MixtureLayout, moments: Moments, anchors: Array, rule: CovarianceRule, may_round: bool
) -> tuple[Components, list[Findings]]:
    """Find the likeliest components for stacked moments about `anchors`, with one wait for the device.

    The factors of singular components are unspecified. Unless `may_round`, so is the count that needs float64.
    """
    block = Block(layout.backend, anchors, 0.0)
    request = _request(block, max(layout.sizes), moments.seconds.ndim == 3, anchors)
    body = select(block, request._replace(has_cpu_kernel=False))
    components, table = body.update_components(block, layout, moments, rule, may_round)
    likelihoods, *flags = to_host(table).T.tolist()
    return components, [
        Findings(likelihoods[span.start], *[int(sum(column[span])) for column in flags]) for span in layout.spans
    ]


def labelled_moments(block: Block, labels: Array, full: bool, anchors: Array) -> Moments:
    """Sum the moments of the rows that have each label."""

    def measure(body: Body) -> Moments:
        memberships = body.memberships(block, labels, anchors.shape[0], anchors.dtype)
        return sum_moments(body.moments, block, memberships, anchors, full)

    return run_on_body(block, _request(block, anchors.shape[0], full, anchors), measure)


def total_moments(block: Block, anchor: Array) -> Moments:
    """Sum the full moments of all the rows, as those of one component. Tiles may be summed in the anchor's dtype."""
    request = Request("total_moments", block.n_features, in_float32=anchor.dtype == block.backend.xp.float32)
    return select(block, request).total_moments(block, anchor)


def float32_pays(data: Source, components: Components) -> bool:
    """Say whether the data is float32, and a pass so large that summing its tiles in float32 is worth the checks."""
    large = data.n_rows * data.n_features > SMALL_DATA and data.n_rows * components.factors.size >= _FLOAT32_PAYS_FROM
    return data.single and data.magnitude < FLOAT32_REACH and large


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


def _request(block: Block, n_components: int, full: bool, anchors: Array) -> Request:
    n_others = n_components * (block.n_features if full else 1)
    return Request("mixture", n_others, full=full, in_float32=anchors.dtype == block.backend.xp.float32)


def _for_each_row(block: Block, components: Components, out: Array, pick: Callable[[Array, Array], Array]) -> Array:
    xp, means = block.backend.xp, components.means

    def fill_all(body: Body) -> Array:
        posteriors = body.posteriors(block, components, xp.float64)

        def fill(part: slice) -> None:
            for span, responsibilities, densities in posteriors(part):
                picked = pick(responsibilities[:, : span.stop - span.start], densities)
                out[span, ...] = xp.astype(picked, out.dtype, copy=False)

        list(block.backend.map_tiles(fill, block.n_rows, rows_per_task(block, means, components.full)))
        return out

    return run_on_body(block, _request(block, means.shape[0], components.full, means), fill_all)
