"""A batch that is read where it lies has the totals of a copy of it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._data.chosen_rows import select_rows
from gpuclust._primitives.batch_totals import batch_totals
from gpuclust._primitives.fit_layout import FitLayout
from tests.support import oracles
from tests.support.blocks import source_of


@pytest.mark.parametrize("sizes", [(5,), (300, 70)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_totals_are_those_of_the_chosen_rows(backend, rng, sizes, offset):
    X = rng.normal(size=(3000, 64)) + offset * rng.integers(2, size=(3000, 1))
    rows, centers = np.sort(rng.choice(len(X), 500, replace=False)), X[: sum(sizes)] + 0.1
    batch = select_rows(source_of(X, backend.put), backend.put(rows), None)
    layout = FitLayout(batch.backend, sizes)
    totals = batch_totals(batch, backend.put(centers), layout)
    assert ("_blocks" not in vars(batch)) == (backend.library == "numpy")
    for span in layout.spans:
        members = np.eye(span.stop - span.start)[oracles.distances(X[rows], centers[span], "euclidean").argmin(axis=1)]
        counts = members.sum(axis=0)
        assert_array_equal(backend.get(totals.weights)[span], counts)
        assert_allclose(backend.get(totals.means)[span] * counts[:, None], members.T @ X[rows], rtol=1e-12, atol=1e-9)
