"""Arm's dot-product instruction is found from what macOS reports, and from what Linux does."""

import pytest
from llvmlite import binding

from gpuclust._kernels.cpu.simd.target import emits_sdot


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "expected"),
    [
        ("arm64-apple-darwin", "apple-m1", "", True),
        ("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod", True),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "", True),
        ("aarch64-unknown-linux-gnu", "cortex-a72", "+neon", False),
    ],
)
def test_sdot_is_found(triple, cpu, features, expected):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip("this build of LLVM cannot compile for Arm")
    assert emits_sdot(triple, cpu, features) == expected
