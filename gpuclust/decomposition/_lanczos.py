"""The largest eigenvalues of a covariance, by block Lanczos (Golub and Underwood, 1977).

Blocks are reorthogonalised when they have drifted (Simon, 1984), and a full basis restarts from its best vectors
(Wu and Simon, 2000).
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.eigenpairs import descending_eigenpairs, finds_subsets
from gpuclust.decomposition._bases import combine, inner, orthonormalised, project_out, random_columns

Times = Callable[[Array], Array]
"""Such a function multiplies a symmetric matrix by some columns, and returns a new array."""
Accepts = Callable[[list[float], list[float]], bool]
"""Such a function takes the estimated eigenvalues and the residuals of those wanted, and says whether they will do."""

_SPARE = 6  # A block for a dense matrix has this many vectors beyond those wanted.
_LEAST_SIZE = 256  # Below this size, a full decomposition takes a few milliseconds.
_DRIFT = 2.0**-36  # The vectors of a basis are orthogonal to within this.
_SLIGHT = 2.0**-28  # Taking this much out of a unit vector leaves its length as it is.


class Search(NamedTuple):
    """This says how many eigenpairs are wanted of a matrix of what size, and how much may be spent on them."""

    size: int
    n_pairs: int
    width: int
    """A block has this many vectors. No more copies of a repeated eigenvalue than that are sure to be found."""
    max_steps: int | None = None

    @property
    def capacity(self) -> int:
        """The basis holds this many vectors. With one more block, they must fit in `size` dimensions."""
        return self.width * (self.max_steps or 12 + 3 * self.n_pairs // self.width)


class _Krylov:
    """This holds an orthonormal basis, the matrix projected on it, and what the last product left outside it."""

    def __init__(self, backend: Backend, times: Times, search: Search) -> None:
        self.backend, self.times, self.filled = backend, times, 0
        self.basis = backend.empty((search.capacity, search.size)).T
        self.projected = backend.full((search.capacity, search.capacity), 0.0)
        """Only the lower triangle is kept. It is in units of `unit`, in which no square overflows or vanishes."""
        self.unit = 0.0
        self.block = orthonormalised(backend, random_columns(backend, (search.size, search.width), 0))
        self.previous: Array | None = None
        """Apart from the block itself, these are the only vectors of the basis that its product meets."""
        self.weights = random_columns(backend, (search.capacity, 2), 1) * search.capacity**0.5
        self.probes = backend.full((search.size, 2), 0.0)
        """These random sums of the basis show cheaply how far a new block is from orthogonal to it."""

    def extend(self) -> None:
        """Add the block to the basis, and multiply it."""
        backend, xp, start = self.backend, self.backend.xp, self.filled
        self.filled += self.block.shape[1]
        newest = slice(start, self.filled)
        self.basis[:, newest] = self.block
        combine(backend, self.block, self.weights[newest, :], self.probes, subtract=True)
        self.rest = self.times(self.block)
        self.unit = self.unit or float(xp.max(xp.abs(self.rest))) or 1.0
        self.rest /= self.unit
        if self.previous is not None:
            along = project_out(backend, self.rest, self.previous)
            self.projected[newest, start - along.shape[0] : start] = along.T
        self.projected[newest, newest] = project_out(backend, self.rest, self.block).T
        self.gram = inner(backend, self.rest, self.rest)

    def advance(self) -> None:
        """Make the next block from what the last product left."""
        backend, xp, width = self.backend, self.backend.xp, self.block.shape[1]
        self.previous, self.block = self.block, orthonormalised(backend, self.rest, gram=self.gram)
        drift = float(xp.max(xp.abs(inner(backend, self.probes, self.block))))
        if drift > _SLIGHT or (drift > _DRIFT and self.filled == width):
            self.block = orthonormalised(backend, self.block, self.basis[:, : self.filled])
        elif drift > _DRIFT:
            # The last block has drifted too, and would pass that on to the next but one.
            pair = xp.concat([self.previous, self.block], axis=1)
            project_out(backend, pair, self.basis[:, : self.filled - width])
            self.previous[...], self.block[...] = pair[:, :width], pair[:, width:]
            project_out(backend, self.block, self.previous)
            self.basis[:, self.filled - width : self.filled] = self.previous

    def estimates(self, count: int) -> tuple[Array, Array, list[float]]:
        """Find the Ritz values, the mixes of the basis that are their vectors, and the first `count` residuals."""
        xp, lower = self.backend.xp, self.backend.xp.tril(self.projected[: self.filled, : self.filled])
        values, mixes = descending_eigenpairs(self.backend, lower + xp.tril(lower, k=-1).T)
        last = mixes[self.filled - self.block.shape[1] :, :count]
        residuals = xp.sqrt(xp.abs(xp.sum(last * (self.gram @ last), axis=0)))
        return values * self.unit, mixes, to_host(residuals * self.unit).tolist()

    def vectors(self, mixes: Array, out: Array) -> Array:
        return combine(self.backend, self.basis[:, : self.filled], self.backend.transposed(mixes.T), out)

    def restart(self, values: Array, mixes: Array) -> None:
        """Replace the basis by some of its Ritz vectors."""
        backend, kept = self.backend, values.shape[0]
        self.previous, self.filled = self.vectors(mixes, self.basis[:, :kept]), kept
        self.block = orthonormalised(backend, self.block, self.previous)
        combine(backend, self.previous, self.weights[:kept, :], self.probes)
        self.projected[...] = 0.0
        self.projected[:kept, :kept] = backend.xp.eye(kept, device=backend.device) * (values / self.unit)


def lanczos(backend: Backend, times: Times, search: Search, accepts: Accepts) -> tuple[Array, Array] | None:
    """Find the largest eigenvalues, descending, and their vectors as columns, or return None after `max_steps`."""
    krylov, count, next_check = _Krylov(backend, times, search), search.n_pairs, 2 * search.n_pairs
    for step in itertools.count(1):
        krylov.extend()
        is_full = krylov.filled + search.width > search.capacity
        if krylov.filled >= next_check or is_full:
            values, mixes, residuals = krylov.estimates(count)
            if accepts(to_host(values).tolist(), residuals):
                return values[:count], krylov.vectors(mixes[:, :count], backend.empty((search.size, count)))
            next_check = krylov.filled + krylov.filled // 8
        if step == search.max_steps:
            break
        krylov.advance()
        if is_full:
            kept = count + (search.capacity - count) // 3
            krylov.restart(values[:kept], mixes[:, :kept])
            next_check = kept + kept // 4
    return None


def leading_eigenpairs(backend: Backend, matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Find the `count` largest eigenvalues, descending, and their vectors as columns.

    Each residual is within `tolerance` of its value. The result is None if a full decomposition would be quicker.
    """
    size, width = matrix.shape[0], count + _SPARE
    if size < max(_LEAST_SIZE, (24 if finds_subsets(backend, size) else 8) * width):
        return None
    return within_steps(backend, partial(times_matrix, backend, matrix), size, count, size // (2 * width), tolerance)


def affordable_passes(n_rows: int, n_features: int, count: int) -> int:
    """Count the steps of `within_steps` on the rows themselves that take half as long as forming their covariance."""
    return min(n_rows, n_features) // (12 * (count + _SPARE + 4))


def within_steps(
    backend: Backend, times: Times, size: int, count: int, max_steps: int, tolerance: float, rounding: float = 0.0
) -> tuple[Array, Array] | None:
    """Do as `leading_eigenpairs` does for the matrix that `times` multiplies by, or return None after `max_steps`.

    A residual may also hold the error of the products, which is `rounding` times the largest value.
    """

    def accepts(values: list[float], residuals: list[float]) -> bool:
        pairs = zip(values, residuals, strict=False)
        return all(value > 0 and residual <= tolerance * value + rounding * values[0] for value, residual in pairs)

    return lanczos(backend, times, Search(size, count, count + _SPARE, max_steps), accepts)


def times_matrix(backend: Backend, matrix: Array, block: Array) -> Array:
    tile_rows = backend.tile_rows(matrix.shape[1], at_least=256)
    return backend.fill_tiles(backend.empty(block.shape), lambda rows: matrix[rows, :] @ block, tile_rows)
