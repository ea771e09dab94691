"""Fast, exact clustering and nearest neighbours on NumPy and CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust._backend.selection import available_backends, use_backend
    from gpuclust._estimators.kmeans import KMeans

__version__ = "0.1.0"
__all__ = ["KMeans", "available_backends", "use_backend"]

# Importing scikit-learn takes about a second, so each name loads on first use.
_HOMES = {
    "KMeans": "_estimators.kmeans",
    "available_backends": "_backend.selection",
    "use_backend": "_backend.selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gpuclust.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
