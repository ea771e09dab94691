"""Fast, exact clustering and nearest neighbours on NumPy and CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust import metrics
    from gpuclust._backend.selection import available_backends, use_backend
    from gpuclust._estimators.kmeans import KMeans
    from gpuclust._estimators.knn import KNeighborsClassifier, KNeighborsRegressor
    from gpuclust._estimators.mixture import GaussianMixture
    from gpuclust._estimators.neighbor_sweep import sweep_neighbors
    from gpuclust._estimators.neighbors import NearestNeighbors
    from gpuclust._estimators.scalers import MinMaxScaler, StandardScaler

__version__ = "0.1.0"
__all__ = [
    "GaussianMixture",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "MinMaxScaler",
    "NearestNeighbors",
    "StandardScaler",
    "available_backends",
    "metrics",
    "sweep_neighbors",
    "use_backend",
]

# Importing scikit-learn takes about a second, so each name loads on first use.
_HOMES = {
    "GaussianMixture": "_estimators.mixture",
    "KMeans": "_estimators.kmeans",
    "KNeighborsClassifier": "_estimators.knn",
    "KNeighborsRegressor": "_estimators.knn",
    "MinMaxScaler": "_estimators.scalers",
    "NearestNeighbors": "_estimators.neighbors",
    "StandardScaler": "_estimators.scalers",
    "available_backends": "_backend.selection",
    "sweep_neighbors": "_estimators.neighbor_sweep",
    "use_backend": "_backend.selection",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("gpuclust.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gpuclust.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
