"""The largest eigenvalues of a covariance, by reorthogonalised block Lanczos (Golub and Underwood, 1977)."""

from collections.abc import Callable
from functools import partial

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend
from gpuclust._backend.draws import Draws
from gpuclust._backend.eigenpairs import finds_subsets

_SPARE = 6  # A block has this many vectors beyond those wanted.
_LEAST_SIZE = 256  # Below this size, a full decomposition takes a few milliseconds.


def leading_eigenpairs(backend: Backend, matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Find the `count` largest eigenvalues, descending, and their vectors as columns.

    Each residual is within `tolerance` of its value. The result is None if a full decomposition would be quicker.
    """
    size, width = matrix.shape[0], count + _SPARE
    if size < max(_LEAST_SIZE, (24 if finds_subsets(backend, size) else 8) * width):
        return None
    return lanczos(backend, partial(_product, backend, matrix), size, count, size // (2 * width), tolerance)


def affordable_passes(n_rows: int, n_features: int, count: int) -> int:
    """Count the steps of `lanczos` on the rows themselves that take half as long as forming their covariance."""
    return min(n_rows, n_features) // (12 * (count + _SPARE + 4))


def lanczos(
    backend: Backend,
    times: Callable[[Array], Array],
    size: int,
    count: int,
    max_steps: int,
    tolerance: float,
    rounding: float = 0.0,
) -> tuple[Array, Array] | None:
    """Do as `leading_eigenpairs` does for the matrix that `times` multiplies by, or return None after `max_steps`.

    A residual may also hold the error of the products, which is `rounding` times the largest value.
    """
    xp, width = backend.xp, count + _SPARE
    block = backend.asarray(Draws(0).normal((size, width)))
    basis, images, checked = backend.empty((size, 0)), backend.empty((size, 0)), width
    for step in range(1, max_steps + 1):
        for _ in range(2):  # One pass leaves rounding errors, which are all there is once the rank is used up.
            block = xp.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis, block = xp.concat([basis, block], axis=1), times(block)
        images = xp.concat([images, block], axis=1)
        if basis.shape[1] >= 1.3 * checked or step == max_steps:
            checked, (values, mixes) = basis.shape[1], xp.linalg.eigh(basis.T @ images)
            values, mixes = xp.flip(values)[:count], xp.flip(mixes, axis=1)[:, :count]
            vectors = basis @ mixes
            residuals = xp.max(xp.abs(images @ mixes - vectors * values), axis=0) * size**0.5
            if xp.all((residuals <= tolerance * values + rounding * values[0]) & (values > 0)):
                return values, vectors
    return None


def _product(backend: Backend, matrix: Array, block: Array) -> Array:
    tile_rows = backend.tile_rows(matrix.shape[1], at_least=256)
    return backend.fill_tiles(backend.empty(block.shape), lambda rows: matrix[rows, :] @ block, tile_rows)
