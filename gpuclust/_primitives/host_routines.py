"""These routines are sequential by nature, and so they run on the host whatever the backend is.

They do bookkeeping on distances that the primitives have measured, or search a k-d tree. Each has a compiled form and a
plain form, which give the same bits, and takes an argument `compiled` that says which is to run. The plain form needs
no Numba.

A caller hands `compiled_or_plain` a job that takes this argument. If any of its kernels cannot be compiled, the job
is started again in the plain form. So up to that point it must have changed no input and drawn no random numbers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust._primitives.router import compiled_or_plain

__all__ = [
    "additions",
    "centers",
    "centroids",
    "chain",
    "compiled_or_plain",
    "merges",
    "neighbor_graph",
    "spanning",
    "splinters",
    "swaps",
]

if TYPE_CHECKING:
    from gpuclust._kernels.cpu.sequential import (
        additions,
        centers,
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
