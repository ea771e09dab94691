"""This module gives every library its best build and describes the machine. It imports nothing numerical on load."""

import os
import platform
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.timing import SETTLE_SECONDS

LAPTOP_TARGET = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2"}
_PEERS = [
    "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "superkmeans", "bkmeans", "pykdtree", "pynndescent", "scipy",
    "kmedoids", "fastcluster", "quitefastmst", "dask-ml", "dbscan", "fast-hdbscan", "hdbscan-rs",
]  # fmt: skip
_GPU_PACKAGES = ["cupy-cuda12x", "cupy-cuda13x", "triton", "torch", "flashlib", "flash-kmeans"]


@dataclass(frozen=True)
class Rates:
    flops: float
    bytes_per_second: float
    avx2_flops: float | None = None
    """On a CPU with AVX-512, this is the float32 matrix-product rate with OpenBLAS held to AVX2."""


def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.partition(":")[0].strip() == field), "")


def has_avx2() -> bool:
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get("avx2"))


def has_vnni() -> bool:
    """Say whether this process's kernels are built with VNNI."""
    from gpuclust._kernels.cpu.simd import target

    return bool({"avx512vnni", "avxvnni"} & target.FEATURES)


def prepare() -> None:
    """Call before NumPy is imported. A bundled OpenBLAS may not know a new CPU, and then runs many times slower."""
    flags = _cpu_info("flags").split()
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in flags else "Haswell"


def product_rate() -> float:
    import numpy as np

    square = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=3))


def _avx2_product_rate() -> float:
    command = [sys.executable, "-c", "from benchmarks.environment import product_rate; print(product_rate())"]
    variables = os.environ | {"OPENBLAS_CORETYPE": "Haswell"}
    return float(subprocess.check_output(command, env=variables, cwd=Path(__file__).parent.parent))


def measure_rates() -> Rates:
    import numpy as np

    from gpuclust._backend.threads import default_threads, ordered_map

    avx2_flops = _avx2_product_rate() if "avx512f" in _cpu_info("flags").split() else None
    flops, threads = product_rate(), default_threads()
    parts = np.array_split(np.ones(2**26, np.float32), threads)
    time.sleep(SETTLE_SECONDS)
    read = min(timeit.repeat(lambda: list(ordered_map(np.max, parts, threads)), number=1, repeat=3))
    return Rates(flops, 2**28 / read, avx2_flops)


def describe_kernels() -> str:
    from gpuclust._kernels.cpu.simd import target

    return target.describe()


def describe(backend: str) -> dict[str, Any]:
    from threadpoolctl import threadpool_info

    from gpuclust._backend.gpu import gpu_name
    from gpuclust._backend.threads import default_threads
    from gpuclust._kernels.cpu.simd import target

    installed = {distribution.name.replace("_", "-"): distribution.version for distribution in metadata.distributions()}
    packages = ["numpy", "numba", *_PEERS, *(_GPU_PACKAGES if backend == "cupy" else [])]
    machine = {
        "cpu": f"{_cpu_info('model name') or platform.processor()} ({target.cpu_name()})",
        "threads": default_threads(),
        "kernels": describe_kernels(),
        "vnni": has_vnni(),
        "python": platform.python_version(),
        "packages": {name: installed[name] for name in packages if name in installed},
        "thread_pools": sorted(
            f"{pool['prefix']} {pool.get('architecture', '')} x{pool['num_threads']}" for pool in threadpool_info()
        ),
    }
    if backend == "cupy":
        machine["gpu"] = gpu_name()
    return machine
