"""The routines that are sequential by nature, and so are compiled for the host whatever the backend is.

They do bookkeeping only, on distances that the primitives have measured. Each is imported when it is first used, so
that importing an estimator does not load Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["centroids", "chain", "merges", "spanning", "splinters", "swaps"]

if TYPE_CHECKING:
    from gpuclust._kernels.cpu.sequential import centroids, chain, merges, spanning, splinters, swaps
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"gpuclust._kernels.cpu.sequential.{name}")
