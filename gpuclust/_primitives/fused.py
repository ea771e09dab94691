"""A block in the form that the CPU kernels take. Importing this module loads Numba."""

from gpuclust._data.block import Block
from gpuclust._kernels.cpu.engine import Engine
from gpuclust._kernels.cpu.rows import Rows, rows_from
from gpuclust._primitives.frame import frame_of


def rows_of(block: Block) -> Rows:
    return rows_from(block.values, block.factors)


def engine_of(block: Block) -> Engine:
    return Engine(rows_of(block), *block.derived(frame_of), block.backend.threads)
