"""The leading eigenpairs of a Gram matrix, to the accuracy of a singular value decomposition.

Squaring the singular values loses the digits of those that are far below the largest. So they are found in stages, each
of which keeps those near its own largest, and takes their vectors out of the matrix for the next.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend
from gpuclust._backend.eigenpairs import descending_eigenpairs
from gpuclust._backend.memory import require_memory
from gpuclust.decomposition._bases import inner, orthonormalised, project_out
from gpuclust.decomposition._gram import Gram
from gpuclust.decomposition._lanczos import Search, Times, lanczos

_STAGE = 2.0**-20  # A stage keeps the eigenvalues that are over this share of its largest.
_ROUNDING = 2.0**-50  # A product is off by this share of the largest eigenvalue.
_LEAST_SEARCHED = 128  # A smaller matrix is formed and decomposed whole.
# Residuals are this share of those that `Accuracy` forecasts. On a dozen kinds of spectrum, a share of 1 always beat
# the power iterations and a share of 2 did not.
_MARGIN = 0.5


class Accuracy(NamedTuple):
    """This says when an eigenpair is good enough."""

    tolerance: float
    """A residual of this share of the eigenvalue always is."""
    n_iter: int | None = None
    """If this is given, so is a residual well below what this many power iterations would leave."""
    n_oversamples: int = 0
    """Those iterations would be made on this many vectors beyond those wanted."""

    def allowed(self, value: float, beyond: float) -> float:
        """Return the residual that `value` may have, given the largest eigenvalue `beyond` the power iterations' block.

        Those damp the part along an eigenvalue m by (m / value)^(n_iter + 1), and it adds (value - m) times what is
        left to the residual (Halko, Martinsson and Tropp, 2011). This takes the m for which that is largest.
        """
        if self.n_iter is None:
            return self.tolerance * value
        ratio = min(max(beyond, 0.0) / value, (self.n_iter + 1) / (self.n_iter + 2))
        return max(self.tolerance, _MARGIN * ratio ** (self.n_iter + 1) * (1 - ratio)) * value


def search_for(size: int, count: int) -> Search:
    """Choose the width of a block. A narrow one needs fewer vectors in all, and a wide one fewer passes."""
    return Search(size, count, 4 if count <= 16 else 8 if count <= 256 else 16)


def gram_eigenpairs(backend: Backend, gram: Gram, count: int, accuracy: Accuracy) -> tuple[list[float], Array]:
    """Find up to `count` eigenvalues that are more than rounding, descending, and their vectors as columns."""
    xp, times, floor = backend.xp, gram.quickly, 0.0
    values: list[float] = []
    found, unresolved = backend.empty((gram.size, 0)), None
    while len(values) < count:
        wanted = count - len(values)
        searched = _search(backend, times, gram.size, _Stage(wanted, accuracy, floor)) if unresolved is None else None
        new, vectors = searched or _decompose(backend, times, gram.size, unresolved)
        if not (n_kept := _n_resolved(new[:wanted], floor)):
            break
        kept = vectors[:, :n_kept]
        found = xp.concat([found, orthonormalised(backend, kept, found)], axis=1) if values else kept
        values += new[:n_kept]
        unresolved, times = None if searched else vectors[:, n_kept:], partial(_deflated, backend, gram.times, found)
        # The vectors are off by rounding times new[0] / value, and that much of each value stays in the matrix.
        floor = max(floor, (16 * _ROUNDING) ** 2 * new[0] * (new[0] / values[-1]))
        if searched and len(values) < count:
            floor = max(floor, 4 * _left_behind(backend, gram.times, found, values))
    order = sorted(range(len(values)), key=lambda place: -values[place])
    if order != sorted(order):  # A later stage may find a value that an earlier one underrated.
        return [values[place] for place in order], xp.take(found, backend.indices(order), axis=1)
    return values, found


def _n_resolved(values: list[float], floor: float) -> int:
    return sum(value > max(floor, _STAGE * values[0]) for value in values)


def _left_behind(backend: Backend, times: Times, found: Array, values: list[float]) -> float:
    """Measure how much of these eigenvalues stays in the matrix when their inexact vectors are taken out."""
    residuals = times(found / backend.xp.asarray(values, device=backend.device) ** 0.5)
    project_out(backend, residuals, found)
    return float(backend.xp.sum(residuals * residuals))


def _deflated(backend: Backend, times: Times, found: Array, vectors: Array) -> Array:
    vectors = backend.xp.asarray(vectors, copy=True)
    project_out(backend, vectors, found)
    project_out(backend, images := times(vectors), found)
    return images


def _decompose(backend: Backend, times: Times, size: int, basis: Array | None) -> tuple[list[float], Array]:
    """Form the matrix, in the coordinates of an orthonormal `basis` if there is one, and find all its eigenpairs."""
    require_memory(backend, 48 * size * size, f"All {size:,} components", "Give n_components as a smaller count.")
    matrix = (
        times(backend.xp.eye(size, device=backend.device)) if basis is None else inner(backend, basis, times(basis))
    )
    values, vectors = descending_eigenpairs(backend, matrix)
    return to_host(values).tolist(), vectors if basis is None else basis @ vectors


@dataclass
class _Stage:
    """This judges the estimates of one stage, and remembers its last verdict."""

    count: int
    accuracy: Accuracy
    floor: float
    """Eigenvalues up to this are rounding."""
    bounds: list[tuple[float, float, float]] = field(default_factory=list)
    """Each eigenvalue that the stage would keep is listed with its residual, and the residual that it may have."""

    def accepts(self, width: int, values: list[float], residuals: list[float]) -> bool:
        n_kept, accuracy = _n_resolved(values[: self.count], self.floor), self.accuracy
        rounding = _ROUNDING * values[0]
        beyond = values[min(self.count + accuracy.n_oversamples, len(values) - 1)]
        if n_kept < self.count:  # The next stage needs these vectors in full.
            accuracy = Accuracy(0.0)
        elif len(values) < 2 * self.count + 4 * width:  # A short search can have small residuals far from the top.
            accuracy = Accuracy(accuracy.tolerance)
        self.bounds = [
            (value, residual + rounding, accuracy.allowed(value, beyond) + 2 * rounding)
            for value, residual in zip(values[:n_kept], residuals, strict=False)
        ]
        return all(residual <= most for _, residual, most in self.bounds)

    def may_lack_copies(self, width: int) -> bool:
        """Say whether a block's worth of values cannot be told apart, and more of them would change the answer."""
        return any(
            value - later <= 4 * (residual + later_residual) + 2.0**-36 * value
            and value - self.bounds[-1][0] > 16 * most
            for (value, residual, most), (later, later_residual, _) in zip(
                self.bounds, self.bounds[width - 1 :], strict=False
            )
        )


def _search(backend: Backend, times: Times, size: int, stage: _Stage) -> tuple[list[float], Array] | None:
    """Run Lanczos, with wider blocks if an eigenvalue is repeated. Return None if the basis would fill the space."""
    search = search_for(size, stage.count)
    while size >= max(_LEAST_SEARCHED, search.capacity + search.width):
        n_bytes = 8 * size * (search.capacity + stage.count + 8 * search.width) + 48 * search.capacity**2
        require_memory(backend, n_bytes, f"The search for {stage.count:,} components", "Lower n_components.")
        found = lanczos(backend, times, search, partial(stage.accepts, search.width))
        if found and not stage.may_lack_copies(search.width):
            return to_host(found[0]).tolist(), found[1]
        search = search._replace(width=min(4 * search.width, stage.count))
    return None
