"""Blocks and metrics in the forms that the CPU kernels take. Importing this module loads Numba."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.cpu import metrics, neighbors
from gpuclust._kernels.cpu.engine import Engine
from gpuclust._kernels.cpu.rows import Rows, rows_from
from gpuclust._kernels.cpu.scan import scan
from gpuclust._kernels.cpu.tree import Tree, build_tree
from gpuclust._kernels.cpu.tree_search import MAX_FEATURES, search_tree
from gpuclust._primitives.frame import frame_of
from gpuclust._primitives.metrics import Metric

# For each number of features, where the two searches tie on overlapping Gaussian clusters, for k from 1 to 100.
_TREE_FROM_ROWS = {6: 0, 7: 5_000, 8: 20_000, 9: 40_000, 10: 80_000, 11: 200_000}


def rows_of(block: Block) -> Rows:
    return rows_from(block.values, block.factors)


def engine_of(block: Block) -> Engine:
    return Engine(rows_of(block), *block.derived(frame_of), block.backend.threads)


def family_of(metric: Metric) -> Any:
    return getattr(metrics, metric.family)(metric.p)


def top_k(block: Block, metric: Metric, algorithm: str, points: Array, k: int) -> tuple[Array, Array]:
    if _tree_pays(block, metric, algorithm):
        return neighbors.top_k(_tree_search(block, metric), points, k)
    threads = block.backend.threads
    too_few_to_share = len(points) < 32 * threads and block.values.size > 2**17 * threads
    return neighbors.top_k(_scan(block, metric), points, k, threads if too_few_to_share else 1)


def within(
    block: Block, metric: Metric, algorithm: str, points: Array, radius: float, reserve: Callable[[int], None]
) -> tuple[Array, Array, Array]:
    search = (_tree_search if _tree_pays(block, metric, algorithm) else _scan)(block, metric)
    counts, keys, rows = neighbors.within(search, points, radius, reserve)
    return np.repeat(np.arange(len(points)), counts), keys, rows


def _tree_pays(block: Block, metric: Metric, algorithm: str) -> bool:
    if metric.on_categories or block.n_features > MAX_FEATURES or block.n_rows >= 2**31 or algorithm == "brute":
        return False
    return algorithm == "tree" or block.n_rows >= _TREE_FROM_ROWS.get(max(block.n_features, 6), math.inf)


def _tree_search(block: Block, metric: Metric) -> neighbors.Search:
    return partial(search_tree, block.derived(_tree_of), family_of(metric), threads=block.backend.threads)


def _scan(block: Block, metric: Metric) -> neighbors.Search:
    return partial(scan, block.derived(_code_engine_of if metric.on_categories else engine_of), family_of(metric))


def _tree_of(block: Block) -> Tree:
    return build_tree(rows_of(block), block.backend.threads)


def _code_engine_of(block: Block) -> Engine:
    """Codes are only compared for equality, so they are screened as they are stored."""
    narrow = block.values.dtype == np.float32
    return Engine(rows_of(block), 1.0, np.zeros(block.n_features), narrow, block.backend.threads)
