"""What can run on data that is not held whole. The refusals, the tests and the table in the docs all come from here."""

from typing import Any, NamedTuple

from gpuclust._backend.arrays import is_lazy
from gpuclust._backend.backend import Backend
from gpuclust._data.stores import is_on_disk, is_too_large


class Capability(NamedTuple):
    streams: bool
    """Whether it fits streamed data and Dask arrays. Everything runs on NumPy and CuPy arrays."""
    note: str = ""


CAPABILITIES = {
    "KMeans": Capability(True),
    "MiniBatchKMeans": Capability(True),
    "GaussianMixture": Capability(True),
    "PCA": Capability(True),
    "MinMaxScaler": Capability(True),
    "StandardScaler": Capability(True),
    "NearestNeighbors": Capability(True, "queries, training rows or both"),
    "KNeighborsClassifier": Capability(True, "queries, training rows or both"),
    "KNeighborsRegressor": Capability(True, "queries, training rows or both"),
    "KMedoids": Capability(True, "by CLARA"),
    "sweep_k": Capability(True, "k-means and mixtures"),
    "silhouette_score": Capability(True),
    "silhouette_samples": Capability(True),
    "calinski_harabasz_score": Capability(True),
    "davies_bouldin_score": Capability(True),
    "AgglomerativeClustering": Capability(False),
    "DivisiveClustering": Capability(False),
    "AdaBoostClassifier": Capability(False, "but `predict` does"),
    "sweep_neighbors": Capability(False),
    "pairwise_distances": Capability(False),
}


def streams(estimator: Any) -> bool:
    return next(
        CAPABILITIES[kind.__name__] for kind in type(estimator).__mro__ if kind.__name__ in CAPABILITIES
    ).streams


def check_holdable(X: Any, backend: Backend, who: str) -> None:
    """Refuse to gather what the caller has kept out of memory."""
    if is_lazy(X):
        raise ValueError(
            f"{who} needs all the rows at once, so it does not take a Dask array. Pass X.compute(), or a sample."
        )
    if is_on_disk(X) and is_too_large(X, backend):
        raise ValueError(
            f"{who} needs all the rows at once, and X is too large for the memory budget. Pass a sample, or raise the "
            "budget with use_backend(memory=...)."
        )
