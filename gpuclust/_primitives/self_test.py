"""Each configuration of a GPU kernel must equal the portable body on these small inputs before it is used.

They have ragged tiles, an offset, ties and weights. Every case launches the same configurations as the calls it
stands for.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._data.sparse_namespace import for_sparse_rows
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels import portable
from gpuclust._kernels.cuda import body as cuda
from gpuclust._kernels.cuda import sparse as cuda_sparse
from gpuclust._kernels.gaussians import Components, CovarianceRule
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.portable.sparse import body as portable_sparse
from gpuclust._kernels.portable.sparse.body import SparseBody
from gpuclust._kernels.portable.sparse.overlaps import Searched
from gpuclust._kernels.request import Operation, Request
from gpuclust._primitives import self_test_kmeans
from gpuclust._primitives.mixture_layout import MixtureLayout
from gpuclust._primitives.protocol import Body

_N_ROWS = 157
_WIDTHS = (10, 16, 32, 64, 128)  # These are the widest inputs of each class of kernels.
_SPARSE_COLUMNS = 12
_CENTER_COUNTS = (32, 64)


class Case(NamedTuple):
    """A case is one self-test, which stands for all the calls that launch the same configurations of a kernel."""

    request: Request
    single: bool
    n_features: int
    sparse: bool = False


def case_like(block: Block, request: Request) -> Case:
    """Find the case that stands for this request on this block."""

    def standing_for(size: int, limits: tuple[int, ...]) -> int:
        return next((limit - 1 for limit in limits if size <= limit), 137)

    if request.operation == "sparse_product":
        return Case(Request("sparse_product"), False, 300)
    if block.is_sparse:  # One kernel serves every other operation.
        return Case(Request("cross_distances", distance=request.distance), False, _SPARSE_COLUMNS, sparse=True)
    n_centers = standing_for(request.n_others, _CENTER_COUNTS) if request.operation == "nearest_centers" else 1
    single = block.values.dtype == block.backend.xp.float32
    width = standing_for(block.n_features, _WIDTHS)
    # Rows of whole groups of four numbers have configurations of their own, with wide loads.
    width -= 0 if block.n_features % 4 else width % 4
    return Case(request._replace(n_others=n_centers, algorithm="brute"), single, width)


def passes(backend: Backend, case: Case) -> bool:
    """Say whether the kernels give the portable body's answers on this case."""
    tolerance = 1e-4 if case.request.in_float32 else 1e-9
    return all(
        np.abs(to_host(found) - to_host(expected)).max() <= tolerance * np.abs(to_host(expected)).max()
        for found, expected in zip(answers(backend, case, cuda), answers(backend, case, portable), strict=True)
    )


def answers(backend: Backend, case: Case, body: Body) -> list[Array]:
    rng = np.random.default_rng(0)
    if case.sparse:
        return _overlaps(backend, case, (cuda_sparse if body is cuda else portable_sparse).BODY)
    points = 100 + rng.normal(size=(_N_ROWS, case.n_features)).astype(np.float32)
    points[::5] = points[::5].round()
    points[11::12] = points[2]
    values = backend.asarray(points if case.single else points.astype(np.float64))
    block = Block(replace(backend, threads=1), values, 128.0, backend.asarray(rng.random(_N_ROWS)))
    return CHECKS[case.request.operation](body, block, case.request)


def _overlaps(backend: Backend, case: Case, body: SparseBody) -> list[Array]:
    """Compare a few queries with short lists of rows and with long ones, which have a configuration each."""
    points = np.random.default_rng(0).normal(size=(cuda_sparse.FEW_SEARCHED + _N_ROWS, case.n_features))
    rows = SparseRows.from_dense(backend, backend.asarray(points * (np.abs(points) > 0.7)))
    return [body.overlaps(Searched(case.request.distance, own), rows[:3]) for own in (rows[:_N_ROWS], rows)]


def _cycle(block: Block, period: int) -> Array:
    return block.backend.arange(_N_ROWS, block.backend.xp.int32) % period


def _own(body: Body, block: Block, request: Request) -> list[Array]:
    return [body.own_distances(block, block.points(slice(0, 7)), _cycle(block, 7))]


def _cross(body: Body, block: Block, request: Request) -> list[Array]:
    return [body.reduced_distances_to(block, request.distance, block.points(slice(0, 19)))(slice(3, 40))]


def _neighbors(body: Body, block: Block, request: Request) -> list[Array]:
    copies = block.subset(_cycle(block, 2))  # So many rows tie that a query cannot hold them all.
    return [
        *body.top_k(block, request.distance, "brute", block.points(slice(0, 5)), 6),
        *body.top_k(copies, request.distance, "brute", block.points(slice(1, 2)), 1),
    ]


def _sums(body: Body, block: Block, request: Request) -> list[Array]:
    rooted = request.distance.has_product_form
    groups = Groups(block.backend, _cycle(block, 2)[None, :], 2)
    return [
        body.label_sums(block, request.distance, rooted, block.points(slice(0, 3)) + shift, groups)
        for shift in (0.0, 0.25)
    ]


def _mixture(body: Body, block: Block, request: Request) -> list[Array]:
    full, backend, xp, d = request.full, block.backend, block.backend.xp, block.n_features
    factors = backend.full((3, d, d) if full else (3, d), 1 / d)
    factors = xp.triu(factors) if full else factors
    components = Components(xp, backend.full(3, 1 / 3), block.points(slice(0, 3)), factors, factors)
    dtype = xp.float32 if request.in_float32 and body is cuda else xp.float64
    layout, anchors = MixtureLayout(backend, (2, 1)), xp.astype(components.means, dtype)
    *sums, seconds, likelihoods = vars(body.joint_moments(block, layout, components, anchors)).values()
    found = [*sums, xp.tril(seconds) if full else seconds, likelihoods]
    # Both bodies' M-steps get the same moments, since they would magnify any difference.
    moments = portable.joint_moments(block, layout, components, components.means)
    for pools in (False,) if full else (False, True):  # One kernel pools both matrices and diagonals.
        rule = CovarianceRule(backend.full(d, 0.5), tied=pools, isotropic=pools)
        new, findings = body.update_components(Block(backend, anchors, 0.0), layout, moments, rule, True)
        found += [new.weights, new.means, new.covariances, new.factors, findings[:, 0], findings[:, 3]]
    return found


def _total_moments(body: Body, block: Block, request: Request) -> list[Array]:
    xp = block.backend.xp
    anchor = xp.astype(block.points(slice(0, 1))[0, :], xp.float32 if request.in_float32 else xp.float64)
    found = body.total_moments(block, anchor)
    return [found.masses, found.firsts, xp.tril(found.seconds)]


def _sparse_product(body: Body, block: Block, request: Request) -> list[Array]:
    """Some rows are empty, and some are long enough to be cut up. The dense matrix is wider than one tile."""
    backend, points = for_sparse_rows(block.backend), block.points(slice(0, 37))
    kept = backend.arange(block.n_features) < backend.arange(37)[:, None] ** 2 // 4
    rows = Block(backend, SparseRows.from_dense(backend, backend.xp.where(kept, points, 0.0)), block.magnitude)
    return [(cuda_sparse if body is cuda else portable_sparse).BODY.sparse_product(rows, points[:19, :].T)]


CHECKS: dict[Operation, Callable[[Body, Block, Request], list[Array]]] = {
    **self_test_kmeans.CHECKS,
    "own_distances": _own,
    "capped_distances": _cross,
    "cross_distances": _cross,
    "self_distances": _cross,
    "neighbors": _neighbors,
    "label_sums": _sums,
    "mixture": _mixture,
    "total_moments": _total_moments,
    "sparse_product": _sparse_product,
}
