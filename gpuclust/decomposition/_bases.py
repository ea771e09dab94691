"""Products and orthonormal bases of tall matrices. Threads share tiles that depend on the shape alone."""

from gpuclust._backend.arrays import Array, is_stored_by_columns, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.draws import Draws
from gpuclust._backend.selection import host_backend

_ROUNDING = 2.0**-52
# These bound the ratio of a Gram matrix's least eigenvalue to its largest, for one round of Cholesky QR and for any.
_ONE_ROUND, _ANY_ROUND = 2.0**-6, 2.0**-36
_PART_ROWS = 8192  # A thread takes at least this many rows at a time.


def _tile_rows(backend: Backend, left: int, right: int) -> int:
    """Size a tile so that a thin product stays in the cache, where BLAS need not repack it."""
    return backend.tile_rows(max(1, left * right // 3), at_least=128 if right <= 32 else 1024)


def inner(backend: Backend, left: Array, right: Array) -> Array:
    """Compute `left.T @ right`."""
    size = _tile_rows(backend, left.shape[1], right.shape[1])
    if left.shape[0] <= size:
        return left.T @ right

    def multiply(part: slice) -> Array:
        return sum(left[rows, :].T @ right[rows, :] for rows in spans(part.stop, size, part.start))

    return sum(backend.map_tiles(multiply, left.shape[0], max(size, _PART_ROWS)))


def combine(backend: Backend, columns: Array, mixes: Array, out: Array, subtract: bool = False) -> Array:
    """Write `columns @ mixes` to `out`, or `subtract` it from `out`. The two tall matrices may overlap."""
    size = _tile_rows(backend, *mixes.shape)
    # BLAS makes a thin product of a matrix that is stored by columns more quickly as its transpose.
    flipped = backend.transposed(mixes) if mixes.shape[1] <= 32 and is_stored_by_columns(columns) else None

    def multiply(part: slice) -> None:
        for rows in spans(part.stop, size, part.start):
            product = columns[rows, :] @ mixes if flipped is None else (flipped @ columns[rows, :].T).T
            if subtract:
                out[rows, :] -= product
            else:
                out[rows, :] = product

    if out.shape[0] <= size:
        multiply(slice(0, out.shape[0]))
    else:
        list(backend.map_tiles(multiply, out.shape[0], max(size, _PART_ROWS)))
    return out


def project_out(backend: Backend, block: Array, basis: Array) -> Array:
    """Take the span of an orthonormal `basis` out of `block` in place, and return the coefficients."""
    along = inner(backend, basis, block)
    combine(backend, basis, along, block, subtract=True)
    return along


def random_columns(backend: Backend, shape: tuple[int, int], seed: int) -> Array:
    """Draw columns of about unit length, which are the same on every backend."""
    return backend.asarray((Draws(seed).uniform(shape) - 0.5) * (12 / shape[0]) ** 0.5)


def orthonormalised(backend: Backend, block: Array, basis: Array | None = None, gram: Array | None = None) -> Array:
    """Make the columns of `block` orthonormal in turn, overwriting it. A dependent column becomes a random direction.

    With a `basis`, the columns must be of about unit length, and are made orthogonal to it too. Without one, their Gram
    matrix may be given. The method is Cholesky QR, repeated until a round changes little (Fukaya and others, 2014).
    """
    xp, seed = backend.xp, 0 if basis is None else basis.shape[1]
    small = host_backend(backend).xp.linalg  # A GPU would wait for each routine.
    while True:
        if basis is not None:
            project_out(backend, block, basis)
        gram = to_host(inner(backend, block, block) if gram is None else gram)
        squares = small.eigvalsh(gram)
        least, most = float(squares[0]), float(squares[-1])
        most = most if basis is None else max(most, 1.0)
        if least > _ANY_ROUND * most:
            combine(backend, block, backend.asarray(small.inv(small.cholesky(gram).T)), block)
        else:
            seed += 1
            block += random_columns(backend, block.shape, seed) * (_ROUNDING * most**0.5 or 1.0)
            block = backend.interruptible(block.shape[0] * block.shape[1] ** 2, xp.linalg.qr, block)[0]
        if least > _ONE_ROUND * most:
            return block
        gram = None
