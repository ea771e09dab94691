"""The portable body meets each pair once when it sums distances between all the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust import use_backend
from gpuclust._kernels import portable
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.reduced_distances import SQUARES
from tests.support.blocks import block_of


@pytest.mark.parametrize("rooted", [False, True])
def test_weighted_sums_for_two_labellings(rng, rooted):
    X, weights = 1e6 + rng.normal(size=(1100, 9))[rng.integers(900, size=1100)], rng.random(1100)
    columns = np.stack([rng.integers(3, size=1100), 3 + rng.integers(40, size=1100)]).astype("i4")
    with use_backend(kernels="portable"):
        block = block_of(X, weights=weights)
    found = portable.self_label_sums(block, SQUARES, rooted, Groups(block.backend, columns, 44))
    memberships = (columns[:, :, None] == np.arange(44)).any(axis=0) * weights[:, None]
    assert_allclose(found, cdist(X, X, "euclidean" if rooted else "sqeuclidean") @ memberships, rtol=1e-11)
