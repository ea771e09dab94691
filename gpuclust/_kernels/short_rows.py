"""This module cuts long sparse rows into short pieces, so that a device can multiply them with even shares of work."""

from gpuclust._backend import segments
from gpuclust._data.sparse_rows import SparseRows


def short_factors(rows: SparseRows, longest: int) -> list[SparseRows]:
    """Factor the matrix into some whose rows have at most `longest` entries. They are listed in the order of use.

    The first has the entries of each row in consecutive pieces, and each later one adds up the pieces before it.
    """
    backend, xp, factors = rows.backend, rows.backend.xp, []
    while rows.n_entries and int(xp.max(rows.lengths)) > longest:
        starts, owners, places = segments.ranges(backend, 0 * rows.lengths, (rows.lengths + longest - 1) // longest)
        firsts, n_pieces = xp.take(rows.starts, owners) + places * longest, owners.shape[0]
        factors.append(
            SparseRows(backend, xp.concat([firsts, rows.starts[-1:]]), rows.columns, rows.values, rows.n_columns)
        )
        rows = SparseRows(backend, starts, backend.arange(n_pieces), backend.full(n_pieces, 1.0), n_pieces)
    return [*factors, rows]
