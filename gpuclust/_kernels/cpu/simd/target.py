"""This module detects the vector unit that Numba compiles for, and sizes a tile to fit its registers."""

from llvmlite import binding
from numba.core import codegen, config

_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))

LANES = 16 if "avx512f" in FEATURES else 8 if "avx" in FEATURES else 4
"""One register has this many 32-bit lanes."""

TILE = 64 if LANES == 16 else 16
"""A tile has this many rows. Four running sums of it fill 16 of 32 registers on AVX-512 and NEON, 8 of 16 on AVX2."""

HAS_INT8_DOT = ("avx512vnni" if LANES == 16 else "avxvnni") in FEATURES


def describe() -> str:
    unit = {16: "AVX-512", 8: "AVX2" if "avx2" in FEATURES else "AVX", 4: "NEON" if "neon" in FEATURES else "128-bit"}
    return f"{unit[LANES]} vectors, {'with' if HAS_INT8_DOT else 'without'} int8 screening"


def cpu_name() -> str:
    return str(config.CPU_NAME or binding.get_host_cpu_name())
