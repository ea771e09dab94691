"""The engine's tests again, built for other vector units through Numba's CPU-target settings."""

import pytest

from benchmarks.environment import LAPTOP_TARGET
from gpuclust._kernels.cpu import target
from tests.processes import run, run_code

BUILDS = {
    "AVX2": (LAPTOP_TARGET, "8 16 False"),
    # Four lanes and a tile of 16 rows, as on NEON, with every load and store checked.
    "128-bit": ({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}, "4 16 False"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_the_engine_on_another_vector_unit(build):
    environment, expected = BUILDS[build]
    if build == "AVX2" and "avx2" not in target.FEATURES:
        pytest.skip("this CPU cannot run AVX2")
    shape = "from gpuclust._kernels.cpu.target import *; print(LANES, TILE, HAS_INT8_DOT)"
    assert run_code(shape, **environment).strip() == expected
    assert " passed" in run("-m", "pytest", "-q", "-x", "tests/test_engine.py", "-k", "not portable", **environment)
