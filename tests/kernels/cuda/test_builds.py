"""Every configuration of every kernel compiles for each supported GPU, which takes no GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import run, run_code

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227, 120: 99}
HALVES = {"_screen", "_settle", "_group_minima", "_list_candidates"}
KMEANS = {"_frame", "_pack", "_pack_centers", "_label", "_screen", "_settle", "_tally", "_update", "_own"}
KMEANS |= {"_step", "_directions", "_merge", "_recombine", "_merge_costs", "_draw", "_try"}
KMEANS |= {"_cut_weights", "_first_halves", "_nearer_halves", "_split_gains"}
OTHERS = KMEANS | {"_cross", "_kth_least", "_rank", "_run_sums", "_sparse_product", "_add_overlaps"}
MIXTURE = {"_posteriors", "_diagonal_sums", "_full_sums", "_pad_rows", "_pad_components"}
MIXTURE |= {"_maximise", "_factor_diagonal", "_factor_full"}


@pytest.fixture(scope="module")
def builds():
    def build(architecture):
        return json.loads(run("-m", "tests.support.compiling", str(architecture), TRITON_INTERPRET="0"))

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(SHARED_KIB, pool.map(build, SHARED_KIB), strict=True))


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_every_kernel_fits_and_is_repeatable(builds, architecture):
    assert {build["kernel"] for build in builds[architecture]} == HALVES | OTHERS | MIXTURE
    for build in builds[architecture]:
        assert build["shared"] <= 1024 * SHARED_KIB[architecture], build
        assert not build["scratch"], build  # the launcher gives Triton no allocator
        assert not build["float_atomics"], build


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_products_run_on_tensor_cores(builds, architecture):
    for build in builds[architecture]:
        kernel, constants, instructions = build["kernel"], build["constants"], " ".join(build["tensor_cores"])
        if kernel in HALVES | {"_label"}:
            assert ("tf32" if kernel == "_label" else "f16") in instructions, build
            # Only the few queued rows are settled, in tiles too small for a warp group.
            assert ("wgmma" in instructions) == (architecture == 90 and kernel != "_settle"), build
        elif kernel == "_full_sums" or constants.get("FULL") or (kernel == "_run_sums" and not constants["FAMILY"]):
            if kernel != "_run_sums" and not build["float64"]:
                assert "tf32" in instructions, build
            elif architecture in (80, 90):
                assert ".f64" in instructions, build
        else:
            assert not instructions, build


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_kmeans_kernels_do_not_spill_and_read_the_rows_in_wide_loads(builds, architecture):
    for build in (build for build in builds[architecture] if build["kernel"] in KMEANS):
        assert build["stack"] == 0, build
        assert build["wide_loads"] or build["kernel"] not in ("_label", "_screen", "_tally"), build


def test_an_older_driver_gets_binaries_that_it_can_load():
    code = """
        import triton
        from gpuclust._kernels.cuda import launcher, neighbors
        types = "*fp32", "i64", "i64", "*fp32"
        configuration = launcher.Configuration(neighbors._kth_least, types, (("CHUNK", 32),), 1, 1)
        before = triton.knobs.nvidia.ptxas_blackwell.path
        binary = launcher.compiled(configuration, 90, driver=12_080).asm["cubin"]
        print("ELF ABI", binary[8], triton.knobs.nvidia.ptxas_blackwell.path == before)
        print(b"release 12." in launcher.compiled(configuration, 120, driver=12_080).asm["cubin"])
        """
    assert run_code(code, TRITON_INTERPRET="0") == "ELF ABI 7 True\nTrue\n"
