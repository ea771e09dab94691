"""The truncated singular value decomposition, and from it the principal axes of sparse rows."""

from collections.abc import Callable
from typing import NamedTuple

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.memory import require_memory
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.columns import Spreads, column_spreads
from gpuclust._primitives.sparse_product import sparse_offsets_product, sparse_product
from gpuclust.decomposition._bases import combine, orthonormalised, random_columns
from gpuclust.decomposition._gram import Gram, dense_gram, sparse_gram
from gpuclust.decomposition._gram_spectrum import Accuracy, gram_eigenpairs, search_for
from gpuclust.decomposition._principal_axes import Axes, fix_signs, scree_elbow, stored_precision, tolerance_for

# As for dense rows, a smaller side than the first gets its whole spectrum, unless that takes over so many products.
_SMALL_SIDE, _FEW_PRODUCTS = 256, 2**26
_FIRST_GUESS = (
    16  # A share of the variance is sought with this many axes, and then with three times as many, and so on.
)
_FEW_DIGITS = 2.0**-12  # A difference that is under this share of its terms is worked out another way.


class SingularAxes(NamedTuple):
    """The leading right singular vectors of some rows. Variances divide by the number of rows."""

    squares: list[float]
    """The squared singular values, descending."""
    directions: Array
    """The orthonormal vectors, as rows."""
    variances: Array
    """The variance of the rows along each."""
    total_variance: float


def singular_axes(data: Source, count: int, accuracy: Accuracy) -> SingularAxes:
    """Find `count` singular vectors. Sparse and dense rows take the same steps, so they agree at any accuracy."""
    backend, xp, n_rows = data.backend, data.backend.xp, data.n_rows
    _check_memory(data, count)
    n_vectors = search_for(min(n_rows, data.n_features), count).capacity
    gram = sparse_gram(data.whole(), centred=False) if data.is_sparse else dense_gram(data, n_vectors)
    accuracy = accuracy._replace(tolerance=max(accuracy.tolerance, tolerance_for(data)))
    squares, vectors = gram_eigenpairs(backend, gram, count, accuracy)
    directions = _directions(data, gram, squares, vectors, count)
    squares += [0.0] * (count - len(squares))
    # A variance is the mean square less the squared mean, unless that cancels or the square is known on the other side.
    mean_squares = backend.xp.asarray(squares, device=backend.device) / n_rows
    variances = mean_squares - (directions @ gram.means) ** 2
    is_doubtful = to_host(variances < _FEW_DIGITS * mean_squares).tolist()
    n_measured = count if gram.lift else max((axis + 1 for axis in range(count) if is_doubtful[axis]), default=0)
    if n_measured:
        variances[:n_measured] = data.reduce(_spreads_along, directions[:n_measured, :].T).deviations ** 2
    return SingularAxes(squares, directions, xp.maximum(variances, 0.0), float(xp.sum(gram.variances)))


def _spreads_along(block: Block, vectors: Array) -> Spreads:
    backend = block.backend
    if block.is_sparse:
        return column_spreads(Block(backend, sparse_product(block, vectors), 0.0))
    out, tile_rows = backend.empty((block.n_rows, vectors.shape[1])), backend.tile_rows(block.n_features, at_least=32)
    return column_spreads(
        Block(backend, backend.fill_tiles(out, lambda rows: block.points(rows) @ vectors, tile_rows), 0.0)
    )


def _check_memory(data: Source, count: int) -> None:
    what = f"{count:,} components of {data.n_features:,} columns"
    require_memory(data.backend, 16 * count * data.n_features, what, "Give n_components as a smaller count.")


def _directions(data: Source, gram: Gram, squares: list[float], vectors: Array, count: int) -> Array:
    """Turn eigenvectors into `count` orthonormal rows in the space of the columns. Any past `squares` are random."""
    backend, n_found = data.backend, min(count, len(squares))
    if not n_found:
        return fix_signs(data, backend.xp.eye(count, data.n_features, device=backend.device))
    vectors = vectors[:, :n_found]
    if gram.lift:
        vectors = gram.lift(vectors / backend.xp.asarray(squares[:n_found], device=backend.device) ** 0.5)
        if squares[n_found - 1] < _FEW_DIGITS * squares[0]:  # Lifting magnifies the parts along earlier vectors.
            vectors = orthonormalised(backend, vectors)
    if n_found < count:
        others = orthonormalised(backend, random_columns(backend, (data.n_features, count - n_found), 2), vectors)
        vectors = backend.xp.concat([vectors, others], axis=1)
    return fix_signs(data, vectors.T)


def sparse_principal_axes(data: Source, how_many: Callable[[list[float]], int], count: int | None) -> Axes:
    """Do as `principal_axes` does for one block of sparse rows."""
    backend, rank = data.backend, min(data.n_rows, data.n_features)
    _check_memory(data, count or 1)
    gram = sparse_gram(data.whole(), centred=True)
    is_small = rank < _SMALL_SIDE and rank * data.n_rows * data.width <= _FEW_PRODUCTS
    n_wanted = rank if is_small or how_many is scree_elbow else count or _FIRST_GUESS
    while True:
        squares, vectors = gram_eigenpairs(backend, gram, n_wanted, Accuracy(tolerance_for(data)))
        real = _above_input_rounding(data, gram, squares, vectors)
        has_more = n_wanted < rank and n_wanted - 1 in real
        rest, n_resolved = (_rest(data, gram, squares, vectors), len(real)) if has_more else (0.0, rank)
        if len(real) < len(squares):
            squares, vectors = [squares[axis] for axis in real], backend.xp.take(vectors, backend.indices(real), axis=1)
        spectrum = squares + [rest / max(1, rank - len(squares))] * (rank - len(squares))
        if (n_kept := how_many(spectrum)) <= n_resolved:
            _check_memory(data, n_kept)
            directions = _directions(data, gram, squares, vectors, n_kept)
            return Axes(gram.means, float(data.n_rows), spectrum, directions, n_resolved)
        n_wanted = min(3 * n_wanted, n_wanted + n_kept - n_resolved + 1, rank)


def _rounding_of_columns(data: Source, gram: Gram) -> Array:
    """Bound the sum of squares that the rounding of the stored values gives each column."""
    return stored_precision(data) ** 2 * data.n_rows * (gram.means**2 + gram.variances)


def _above_input_rounding(data: Source, gram: Gram, squares: list[float], vectors: Array) -> list[int]:
    """List the axes along which the rows vary by more than the rounding of their values."""
    rounding = _rounding_of_columns(data, gram)
    if not squares or squares[-1] > 2 * float(data.backend.xp.max(rounding)):
        return list(range(len(squares)))
    levels = to_host(_directions(data, gram, squares, vectors, len(squares)) ** 2 @ rounding).tolist()
    return [axis for axis, square in enumerate(squares) if square > min(2 * levels[axis], 1e-3 * squares[0])]


def _rest(data: Source, gram: Gram, squares: list[float], vectors: Array) -> float:
    """Find the sum of squares that the axes leave. If they leave little, the columns that vary most are measured."""
    backend, xp, own = data.backend, data.backend.xp, data.n_rows * gram.variances
    total = float(xp.sum(own))
    if total - sum(squares) > _FEW_DIGITS**2 * total:
        return total - sum(squares)
    directions = _directions(data, gram, squares, vectors, len(squares))
    order, squared = xp.argsort(-own), directions * directions
    heavy, light = order[: len(squares)], order[len(squares) :]
    units = xp.astype(backend.arange(data.n_features)[:, None] == heavy, xp.float64)
    across = combine(backend, directions.T, xp.take(directions, heavy, axis=1), units, subtract=True)
    rest = xp.sum(sparse_offsets_product(data.whole(), gram.means, across) ** 2)
    rest += xp.sum(xp.take(own - backend.xp.asarray(squares, device=backend.device) @ squared, light))
    doubt = 2.0**-44 * xp.sum(xp.take(own, light)) + 2.0**-88 * total
    doubt += 2 * xp.abs(1 - xp.sum(squared, axis=0)) @ _rounding_of_columns(data, gram)
    return float(rest) if rest > doubt else 0.0
