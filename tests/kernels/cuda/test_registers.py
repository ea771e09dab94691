"""The kernels for neighbours, mixtures, exact distances and distance sums keep to their registers and load widely."""

import json

import pytest

from tests.support.processes import run_code

pytest.importorskip("triton")
pytest.importorskip("cupy")
pytestmark = pytest.mark.slow

OPERATIONS = "own_distances", "cross_distances", "neighbors", "label_sums", "mixture"
WIDE = {"_group_minima", "_list_candidates", "_posteriors", "_diagonal_sums", "_full_sums"}
WIDE_IF_ALIGNED = {"_own", "_cross", "_rank", "_run_sums"}
OTHERS = {"_kth_least", "_pad_rows", "_pad_components", "_maximise", "_factor_diagonal", "_factor_full"}
KERNELS = WIDE | WIDE_IF_ALIGNED | OTHERS


@pytest.mark.parametrize("architecture", [80, 89, 90, 100, 120])
def test_nothing_spills_and_aligned_rows_are_loaded_in_128_bits(architecture):
    code = f"""
        import json
        from tests.support.compiling import REQUESTS, Backend, every_configuration, facts
        Backend.empty = lambda backend, shape, dtype=None: backend.full(shape, 0, dtype)  # No kernel fills it in.
        REQUESTS[:] = [request for request in REQUESTS if request.operation in {OPERATIONS}]
        ours = [each for each in every_configuration({architecture}) if each.kernel.__name__ in {KERNELS}]
        print(json.dumps([facts(each, {architecture}) for each in ours]))
        """
    builds = json.loads(run_code(code, TRITON_INTERPRET="0"))
    assert {build["kernel"] for build in builds} == KERNELS
    assert [build for build in builds if build["stack"]] == []
    wide = [build for build in builds if build["kernel"] in WIDE or build["constants"].get("ALIGN") == 4]
    assert {build["kernel"] for build in wide} == WIDE | WIDE_IF_ALIGNED
    assert [build for build in wide if not build["wide_loads"]] == []
