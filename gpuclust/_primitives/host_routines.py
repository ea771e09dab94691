"""These routines are sequential by nature, and so they are compiled for the host whatever the backend is.

They do bookkeeping on distances that the primitives have measured, or search a k-d tree. Each is imported when it is
first used, so that importing an estimator does not load Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["center_tree", "centroids", "chain", "merges", "neighbor_graph", "spanning", "splinters", "swaps"]

if TYPE_CHECKING:
    from gpuclust._kernels.cpu.sequential import (
        center_tree,
        centroids,
        chain,
        merges,
        neighbor_graph,
        spanning,
        splinters,
        swaps,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = import_module(f"gpuclust._kernels.cpu.sequential.{name}")
        return globals()[name]
