import pytest

from benchmarks import datasets
from gpuclust import sweep_k
from tests.support import emulator


@pytest.mark.slow
@pytest.mark.emulator_only
def test_a_sweep_takes_few_launches_and_waits(backend):
    X = backend.put(datasets.mixture(54_000, 32, 16))
    with emulator.counting(interpret=False) as counts:
        result = sweep_k(X, range(2, 50), random_state=0)
    assert result.best_k == 16
    assert counts.launches <= 6000, counts
    assert counts.waits <= 400, counts
