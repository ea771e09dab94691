"""The engine's tests again, built for other vector units through Numba's CPU-target settings."""

import pytest

from benchmarks.environment import LAPTOP_TARGET
from gpuclust._kernels.cpu.simd import target
from tests.support.processes import run, run_code

SKYLAKE_TARGET = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+avx512f,+avx512bw"}
BUILDS = {
    "AVX-512 without VNNI": ({"avx512bw"}, SKYLAKE_TARGET, "16 64 vpmaddubsw"),
    "AVX2": ({"avx2"}, LAPTOP_TARGET, "8 16 vpmaddubsw"),
    # Four lanes and a tile of 16 rows, as on NEON, with every load and store checked.
    "128-bit": (set(), {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}, "4 16 None"),
}
REDUCTIONS = [
    "tests/neighbors/test_nearest_neighbors.py::test_equals_the_oracle",
    "tests/mixture/test_gaussian_mixture.py::test_em_equals_the_oracle",
]


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDS)
def test_the_engine_on_another_vector_unit(build):
    needs, environment, expected = BUILDS[build]
    if not needs <= target.FEATURES:
        pytest.skip(f"this CPU cannot run the {build} build")
    shape = "from gpuclust._kernels.cpu.simd.target import *; print(LANES, TILE, BYTE_INSTRUCTION or None)"
    assert run_code(shape, **environment).strip() == expected
    tests = (
        "tests/kernels/cpu/test_engine.py",
        "tests/kernels/cpu/test_elkan.py",
        "tests/kernels/cpu/test_byte_products.py",
        *REDUCTIONS,
        "tests/mixture/test_gaussian_mixture.py::test_float32_tiles_agree_with_float64",
    )
    if "NUMBA_BOUNDSCHECK" in environment:
        tests += ("tests/kernels/test_fast_paths_equal_plain_ones.py::test_scaling_kernels_give_the_portable_bits",)
    assert " passed" in run("-m", "pytest", "-q", "-x", *tests, "-k", "not portable", **environment)
