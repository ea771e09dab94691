"""An iteration of EM takes few launches and one wait, as counted on the emulated GPU."""

from itertools import pairwise

import numpy as np
import pytest

from gpuclust import GaussianMixture, use_backend
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.mixture._em import em
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import start_at
from tests.support import emulator, oracles
from tests.support.blocks import source_of

pytestmark = [pytest.mark.emulator_only, pytest.mark.filterwarnings("ignore:EM did not converge")]
every_type = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
MAX_LAUNCHES = 15


@every_type
@pytest.mark.parametrize(("n", "d", "dtype", "weighted"), [(66_000, 32, "f4", False), (3000, 7, "f8", True)])
def test_an_iteration_takes_at_most_15_launches_and_one_wait(backend, rng, kind, n, d, dtype, weighted):
    host = oracles.mixture(rng, n // 8 if kind in ("full", "tied") else n, d, dtype)
    X, weights, totals = backend.put(host), backend.put(rng.random(len(host))) if weighted else None, []
    for max_iter in (1, 1, 3):  # The first fit also uploads what a process uploads only once.
        model = GaussianMixture(16, covariance_type=kind, means_init=host[:16], max_iter=max_iter, tol=0)
        with use_backend(kernels="auto"), emulator.counting(interpret=False) as counts:
            model.fit(X, sample_weight=weights)
        assert (model.n_iter_, model.kernels_) == (max_iter, "fused")
        totals.append((counts.launches, counts.waits))
    launches, waits = np.subtract(totals[2], totals[1]) / 2
    assert launches <= MAX_LAUNCHES, counts
    assert waits == 1


@pytest.mark.parametrize("kind", ["tied", "diag"])
def test_mixtures_that_advance_together_share_their_launches(backend, rng, kind):
    """The kernels really run here. Mixtures drop out as they converge, and the rest are then stacked afresh."""
    X, seen = oracles.blobs(rng, [[0, 0, 0], [4, 0, 0], [0, 4, 0]], 20)[0], []
    with emulator.counting(interpret=False):
        data = source_of(X, backend.put)
        model = MixtureModel(data, COVARIANCE_TYPES[kind], None)
        runs = [[start_at(data, model, backend.put(X[::17][:k]))] for k in (1, 2, 3, 2)]
    with emulator.counting() as counts:
        fits = em(data, model, runs, 3, 1e-9, lambda: seen.append(counts.launches))
    assert [len(fit.log_likelihoods) for fit in fits] == [2, 3, 3, 3]
    assert counts.by_name["_posteriors"] == counts.by_name["_maximise"] == counts.waits == 3
    assert max(later - earlier for earlier, later in pairwise(seen)) <= MAX_LAUNCHES
