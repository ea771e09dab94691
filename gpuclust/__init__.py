"""Fast, exact clustering and nearest neighbours on NumPy and CuPy.

The packages carry scikit-learn's names, and every name that they export is also available here. Each loads on first
use, because importing scikit-learn takes up to a second.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust._version import __version__ as __version__

if TYPE_CHECKING:
    from gpuclust import metrics as metrics
    from gpuclust import plot as plot
    from gpuclust._backend.selection import available_backends as available_backends
    from gpuclust._backend.selection import use_backend as use_backend
    from gpuclust._precompile import compile_kernels as compile_kernels
    from gpuclust.cluster import *  # noqa: F403
    from gpuclust.decomposition import *  # noqa: F403
    from gpuclust.ensemble import *  # noqa: F403
    from gpuclust.metrics import *  # noqa: F403
    from gpuclust.mixture import *  # noqa: F403
    from gpuclust.model_selection import *  # noqa: F403
    from gpuclust.neighbors import *  # noqa: F403
    from gpuclust.preprocessing import *  # noqa: F403
    from gpuclust.segmentation import *  # noqa: F403
    from gpuclust.segmentation._saving import load as load
    from gpuclust.segmentation._saving import save as save

_PACKAGES = (
    "cluster",
    "neighbors",
    "decomposition",
    "preprocessing",
    "mixture",
    "ensemble",
    "metrics",
    "model_selection",
    "segmentation",
)
_FUNCTIONS = {
    "available_backends": "_backend.selection",
    "use_backend": "_backend.selection",
    "compile_kernels": "_precompile",
    "load": "segmentation._saving",
    "save": "segmentation._saving",
}


def __getattr__(name: str) -> Any:
    if name in (*_PACKAGES, "plot"):
        return import_module(f"{__name__}.{name}")
    packages = (import_module(f"{__name__}.{package}") for package in _PACKAGES)
    if name == "__all__":
        return [*sorted([*_FUNCTIONS, *(each for package in packages for each in package.__all__)]), "metrics", "plot"]
    if name in _FUNCTIONS:
        value = getattr(import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
        value.__module__ = __name__
    elif not name.startswith("_") and (home := next((each for each in packages if name in each.__all__), None)):
        value = getattr(home, name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *_PACKAGES, "__version__"})
