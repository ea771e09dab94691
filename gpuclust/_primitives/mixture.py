"""One pass of EM over a block, and each row's posterior. No array of rows x components is kept unless asked for."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.gaussians import Components, Moments, diagonals
from gpuclust._kernels.portable.mixture import Responsibilities
from gpuclust._primitives.router import body_for, is_fused

_FLOAT32_PAYS_FROM = 2**25  # products in a pass
_WORTH_A_THREAD, _PRODUCTS_PER_TASK = 2**22, 2**28
_KERNEL_FEATURES = range(3, 1024)  # elsewhere BLAS sums one covariance as quickly (benchmark "pca")


def expected_moments(block: Block, components: Components, anchors: Array) -> Moments:
    """The moments of the rows, shared among `components` by their posteriors.

    Where `float32_pays`, float32 `anchors` have the arithmetic within each tile of rows done in float32.
    """
    body = _body(block, anchors, components.full)
    return _moments(body, block, body.posteriors(block, components, anchors.dtype), anchors, components.full)


def labelled_moments(block: Block, labels: Array, full: bool, anchors: Array) -> Moments:
    """The moments of the rows that have each label."""
    body = _body(block, anchors, full)
    return _moments(body, block, body.memberships(block, labels, anchors.shape[0], anchors.dtype), anchors, full)


def sums_on_kernels(block: Block) -> bool:
    backend, d = block.backend, block.n_features
    wanted = backend.name != "numpy" or backend.kernels == "fused" or d in _KERNEL_FEATURES
    return wanted and block.factors is None and is_fused(backend, max(block.n_rows, block.drawn_from), d, d)


def whole_moments(block: Block, anchor: Array) -> Moments:
    """The full moments of all the rows, as those of one component. Tiles may be summed in the dtype of `anchor`."""
    backend, xp, d = block.backend, block.backend.xp, block.n_features
    if sums_on_kernels(block):
        return labelled_moments(block, backend.full(block.n_rows, 0, xp.int32), True, anchor[None, :])
    single = anchor.dtype == xp.float32 and backend.name == "numpy" and d >= _KERNEL_FEATURES.stop

    def measure(rows: slice) -> Moments:
        offsets = (block.values[rows, :] if single else block.points(rows)) - anchor
        weights = xp.astype(block.subset(rows).row_weights(), offsets.dtype, copy=False)
        weighted = offsets if block.weights is None else offsets * weights[:, None]
        sums = xp.sum(weights, keepdims=True), (weights @ offsets)[None, :], (weighted.T @ offsets)[None, ...]
        return Moments(*(xp.astype(each, xp.float64, copy=False) for each in (*sums, xp.zeros_like(sums[0]))))

    tile_rows = backend.tile_rows(2 * d + 1, at_least=min(4 * d, 4096, -(-block.n_rows // 2)))
    return functools.reduce(operator.add, backend.map_tiles(measure, block.n_rows, tile_rows))


def float32_pays(block: Block, components: Components) -> bool:
    single = block.values.dtype == block.backend.xp.float32 and block.magnitude < 2**26
    return single and block.n_rows * components.factors.size >= _FLOAT32_PAYS_FROM and uses_kernels(block, components)


def float32_will_do(components: Components) -> Array:
    """Whether float32 stays in range, and keeps about five digits of every direction's variance."""
    xp, factors = components.xp, components.factors
    precisions = row_dots(xp, factors, factors) if components.full else factors * factors
    collinearity = xp.max(precisions * diagonals(xp, components.covariances))
    return (collinearity < 2**10) & (xp.max(xp.abs(components.means)) < 2**26) & (xp.max(precisions) < 2**52)


def log_densities(block: Block, components: Components) -> Array:
    """(n_rows,)."""
    return _for_each_row(
        block, components, block.backend.empty(block.n_rows), lambda responsibilities, densities: densities
    )


def log_likelihood(block: Block, components: Components, per: float = 1.0) -> float:
    """The weighted sum of `log_densities`, each first divided by `per`, so that a mean cannot overflow."""
    return float(block.backend.xp.sum(block.weigh(log_densities(block, components) / per)))


def likeliest_components(block: Block, components: Components) -> Array:
    """(n_rows,) int32, the lower index on a tie."""
    xp = block.backend.xp
    out = block.backend.empty(block.n_rows, xp.int32)
    return _for_each_row(
        block, components, out, lambda responsibilities, densities: xp.argmax(responsibilities, axis=0)
    )


def responsibility_matrix(block: Block, components: Components) -> Array:
    """(n_rows, k), in the block's dtype."""
    shape, alternative = (block.n_rows, components.means.shape[0]), "Use predict, or fewer rows at a time."
    out = checked_matrix(block.backend, shape, block.values.dtype, "probabilities", alternative)
    return _for_each_row(block, components, out, lambda responsibilities, densities: responsibilities.T)


def uses_kernels(block: Block, components: Components) -> bool:
    return is_fused(
        block.backend,
        max(block.n_rows, block.drawn_from),
        components.factors.size // block.n_features,
        block.n_features,
    )


def _body(block: Block, anchors: Array, full: bool) -> Any:
    if block.factors is not None:
        return portable
    n_others = anchors.shape[0] * (block.n_features if full else 1)
    return body_for(block, n_others, "mixture", (full, anchors.dtype == block.backend.xp.float32))


def _part_rows(block: Block, means: Array, full: bool) -> int:
    """Rows in one task. It fixes the order of the sums, so it depends on the shape alone."""
    if block.backend.name != "numpy":
        return block.n_rows
    products_per_row = means.shape[0] * (block.n_features + 16) * (block.n_features if full else 4)
    n_batches = min(_PRODUCTS_PER_TASK // (256 * products_per_row), block.n_rows // 4096 + 4)
    n_batches = max(n_batches, _WORTH_A_THREAD // (256 * products_per_row))
    return 256 * max(1, n_batches, 16 * (full and means.shape[0] == 1))  # so that merging matrices costs little


def _for_each_row(block: Block, components: Components, out: Array, pick: Callable[[Array, Array], Array]) -> Array:
    xp = block.backend.xp
    posteriors = _body(block, components.means, components.full).posteriors(block, components, xp.float64)

    def fill(part: slice) -> None:
        for span, responsibilities, densities in posteriors(part):
            out[span, ...] = xp.astype(
                pick(responsibilities[:, : span.stop - span.start], densities), out.dtype, copy=False
            )

    for _ in block.backend.map_tiles(fill, block.n_rows, _part_rows(block, components.means, components.full)):
        pass
    return out


def _moments(body: Any, block: Block, responsibilities: Responsibilities, anchors: Array, full: bool) -> Moments:
    def measure(part: slice) -> Moments:
        return Moments(*body.moments(block, responsibilities(part), anchors, full))

    return functools.reduce(
        operator.add, block.backend.map_tiles(measure, block.n_rows, _part_rows(block, anchors, full))
    )
