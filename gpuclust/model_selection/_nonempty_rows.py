"""Under cosine, a sweep looks for clusters among the rows that are not empty, and then labels and scores them all."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.empty_rows import empty_row_numbers, numbers_among_all, without_empty_rows
from gpuclust._primitives.pairs import Pairs
from gpuclust.model_selection._host_sample import some_rows


def nonempty_rows(pairs: Pairs, least: int = 2) -> Pairs:
    """Leave out the empty rows. If there are any, at least `least` others must remain."""
    others = without_empty_rows(pairs.block)
    if others is None or others.n_rows < min(least, pairs.n_rows):
        raise ValueError(
            f"Only {others.n_rows if others else 0:,} of the {pairs.n_rows:,} rows of X are not all zeros, which is "
            f'too few for {least:,} clusters. With metric="cosine", a row of zeros resembles no other.'
        )
    return pairs if others is pairs.block else Pairs(others, pairs.metric)


def original_numbers(pairs: Pairs, rows: Array) -> Array:
    """Convert row numbers in `nonempty_rows(pairs)` to those in `pairs`."""
    return numbers_among_all(empty_row_numbers(pairs.block), np.asarray(rows))


def some_nonempty_rows(pairs: Pairs, count: int) -> Array:
    """Do as `some_rows` does, but choose no empty row."""
    return original_numbers(pairs, some_rows(pairs.n_rows - len(empty_row_numbers(pairs.block)), count))
