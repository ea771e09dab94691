"""This module detects the vector unit that Numba compiles for, and sizes a tile to fit its registers."""

from llvmlite import binding
from numba.core import codegen, config

_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))
_IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))

LANES = 16 if "avx512f" in FEATURES else 8 if "avx" in FEATURES else 4
"""One register has this many 32-bit lanes."""

TILE = 64 if LANES == 16 else 16
"""A tile has this many rows. Four running sums of it fill 16 of 32 registers on AVX-512 and NEON, 8 of 16 on AVX2."""

_BYTE_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot_product(<16 x i8> %x, <16 x i8> %y) {
  %wide_x = sext <16 x i8> %x to <16 x i32>
  %wide_y = sext <16 x i8> %y to <16 x i32>
  %products = mul <16 x i32> %wide_x, %wide_y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def cpu_name() -> str:
    return str(binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME)


def emits_sdot(triple: str, cpu: str, features: str) -> bool:
    """Say whether LLVM may use Arm's `sdot` for this target, by compiling a dot product of bytes.

    Linux reports a CPU's features and macOS only its name, so asking the compiler is the one way that suits both.
    """
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_DOT_PRODUCT))


def _byte_instruction() -> str:
    if _IS_ARM:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return "sdot" if emits_sdot(binding.get_process_triple(), cpu_name(), _features) else ""
    if ("avx512vnni" if LANES == 16 else "avxvnni") in FEATURES:
        return "vpdpbusd"
    return "vpmaddubsw" if ("avx512bw" if LANES == 16 else "avx2") in FEATURES else ""


BYTE_INSTRUCTION = _byte_instruction()
"""This instruction multiplies bytes for the integer screen. It is empty if the CPU has none."""
HAS_INT8_DOT = bool(BYTE_INSTRUCTION)


def describe() -> str:
    unit = {16: "AVX-512", 8: "AVX2" if "avx2" in FEATURES else "AVX", 4: "NEON" if _IS_ARM else "128-bit"}
    screen = f"int8 screening by {BYTE_INSTRUCTION}" if HAS_INT8_DOT else "no int8 screening"
    return f"{unit[LANES]} vectors, {screen}"
