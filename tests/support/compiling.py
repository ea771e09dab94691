"""Compile every CUDA kernel's configurations: `python -m tests.support.compiling ARCHITECTURE ...` prints JSON."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product
from tempfile import NamedTemporaryFile

import numpy as np

from tests.support import emulator

if not emulator.obstacle():
    emulator.install(interpret=False)

import cupy
import triton

from gpuclust._backend.backend import Backend
from gpuclust._data.sparse_rows import SparseRows
from gpuclust._kernels.cuda import body as cuda
from gpuclust._kernels.cuda import launcher
from gpuclust._kernels.request import Request
from gpuclust._primitives import self_test
from gpuclust._primitives.metrics import metric_named
from tests.support.blocks import block_of

DISTANCES = [metric_named(name).reduced for name in ("euclidean", "manhattan", "chebyshev", "mismatch")]
REQUESTS = [
    *(Request(operation) for operation in self_test.CHECKS),
    *(Request("nearest_centers", k) for k in (32, 33, 64, 65, 1000)),
    *(
        Request(operation, 1, distance)
        for operation in ("cross_distances", "neighbors", "label_sums")
        for distance in DISTANCES
    ),
    *(Request("mixture", full=full, in_float32=single) for full, single in product([False, True], repeat=2)),
]


def every_configuration(architecture):
    """List what the self-tests launch, without running it."""
    launched = set()
    launcher.Launcher.architecture = architecture
    launcher._binary_on = lambda device, architecture, configuration: launched.add(configuration) or (lambda *_: None)
    launcher._loaded.clear()
    blocks = [
        block_of(np.ones((1, d), dtype), cupy.asarray) for d in range(1, 200) for dtype in (np.float32, np.float64)
    ]
    cases = {self_test.case_like(block, request) for block, request in product(blocks, REQUESTS)}
    sparse = replace(blocks[0], values=SparseRows.from_dense(blocks[0].backend, blocks[0].values))
    cases |= {self_test.case_like(sparse, Request("neighbors", 1, distance)) for distance in DISTANCES[:2]}
    for case in cases:
        self_test.answers(blocks[0].backend, case, cuda)
    return launched


def facts(configuration, architecture):
    binary = launcher.compiled(configuration, architecture)
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "wide_loads": bool(re.search(r"ld\.global\S*\.(v4\.b32|v2\.b64)|cp\.async\.cg", binary.asm["ptx"])),
        "architecture": architecture,
        "kernel": configuration.kernel.__name__,
        "constants": dict(configuration.constants),
        "float64": "fp32" not in str(configuration.types),
        "shared": binary.metadata.shared,
        "scratch": binary.metadata.global_scratch_size,
        "tensor_cores": sorted(
            {word for word in binary.asm["ptx"].split() if word.startswith(("mma.", "wgmma.mma", "tcgen05.mma"))}
        ),
        "float_atomics": any("atom." in word and ".f" in word for word in binary.asm["ptx"].split()),
    }


if __name__ == "__main__":
    Backend.empty = lambda backend, shape, dtype=None: backend.full(shape, 0, dtype)
    architectures = map(int, sys.argv[1:])
    print(json.dumps([facts(each, chip) for chip in architectures for each in every_configuration(chip)]))
