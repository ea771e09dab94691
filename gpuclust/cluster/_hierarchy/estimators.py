"""The two hierarchical estimators, AGNES and DIANA."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend.arrays import Array
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._base.estimator import progress
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.cluster._distance_base import DistanceClusterer, DistanceData
from gpuclust.cluster._hierarchy import merge_list
from gpuclust.cluster._hierarchy.agnes import LINKAGES, agnes
from gpuclust.cluster._hierarchy.diana import diana


def check_linkage(linkage: Any, metric: Metric) -> str:
    if LINKAGES[check_choice("linkage", linkage, LINKAGES)].needs_euclidean and not metric.rooted:
        raise ValueError(
            f'linkage="{linkage}" needs Euclidean coordinates, not metric="{metric.name}". '
            'Use linkage="average", "complete", "weighted" or "single".'
        )
    return str(linkage)


class Hierarchy(DistanceClusterer):
    n_clusters: int | None
    distance_threshold: float | None
    linkage_: Array

    def cut(self, k: int) -> Array:
        """NumPy labels of exactly `k` groups, even among tied heights, numbered in order of first appearance."""
        check_is_fitted(self)
        if check_integer("k", k) > self._max_cut:
            reason = "there are rows" if self._max_cut == self.n_leaves_ else "were split off before the fit stopped"
            raise ValueError(f"k={k} is more than the {self._max_cut:,} that {reason}.")
        return merge_list.cut(self.linkage_, int(k))

    @property
    def children_(self) -> Array:
        return self.linkage_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> Array:
        return self.linkage_[:, 2]

    def _stop(self) -> tuple[int | None, float]:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold must be set, and the other must be None."
            )
        if self.n_clusters is None:
            return None, check_number("distance_threshold", self.distance_threshold)
        return check_integer("n_clusters", self.n_clusters), 0.0

    def _set_fit(self, X: Any, linkage: Array) -> Self:
        """Become the fit to X that has this tree, whose heights are in the block's units."""
        with self._fitting_distances(X, 1) as rows:
            self._store(rows, linkage.copy(), whole=True)
        return self

    def _store(self, rows: DistanceData, linkage: Array, whole: bool) -> None:
        (k, threshold), n = self._stop(), len(linkage) + 1
        heights = linkage[:, 2] = rows.in_user_units(linkage[:, 2])
        # Where heights can fall, a merge stands only if all those before it do.
        k = k or 1 + int(np.count_nonzero(np.maximum.accumulate(heights) >= threshold))
        self.linkage_, self.n_leaves_, self.n_clusters_, self._max_cut = linkage, n, k, n if whole else k
        self.labels_ = merge_list.cut(linkage, k)
        first_merges = np.count_nonzero(linkage[:, :2] < n, axis=1)
        top = heights.max(initial=0)
        self.coefficient_ = math.nan if not whole else float(1 - first_merges @ (heights / top) / n) if top else 0.0


class AgglomerativeClustering(Hierarchy):
    """AGNES: merge the two nearest clusters until one is left.

    Parameters
    ----------
    n_clusters : int or None, default=2
    metric : str, default="euclidean"
        Any that `gpuclust.metrics.pairwise_distances` takes, with `p` for "minkowski".
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}, default="ward"
        As in SciPy. "ward", "centroid" and "median" need Euclidean coordinates. They and "single" take linear memory,
        and about n log n time with few features, or else quadratic. The others hold the n_samples^2 distances.
    distance_threshold : float, optional
        Instead of `n_clusters`: clusters this far apart, or farther, are not merged.
    connectivity : None
        Not supported.
    memory, compute_full_tree, compute_distances
        Accepted for compatibility with scikit-learn. The whole tree and its heights are always kept.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances between rows are computed. Merges are made on the CPU.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,), int32
        Numbered in order of first appearance.
    linkage_ : ndarray of shape (n_samples - 1, 4)
        In SciPy's format. `children_` and `distances_` are its first three columns.
    coefficient_ : float
        The mean of 1 - (height of a row's first merge) / (greatest height). Near 1, the structure is strong.
    n_clusters_, n_leaves_, n_connected_components_, n_features_in_, feature_names_in_, backend_, kernels_

    References
    ----------
    Kaufman and Rousseeuw (1990), Finding groups in data. Müllner (2011), Modern hierarchical, agglomerative
    clustering algorithms.

    Examples
    --------
    >>> model = AgglomerativeClustering(2, linkage="average").fit([[0], [1], [10], [12]])
    >>> model.linkage_[:, 2].tolist(), model.labels_.tolist(), model.cut(3).tolist()
    ([1.0, 2.0, 10.5], [0, 0, 1, 1], [0, 0, 1, 2])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        p: float = 2,
        linkage: str = "ward",
        distance_threshold: float | None = None,
        connectivity: None = None,
        memory: Any = None,
        compute_full_tree: bool | str = "auto",
        compute_distances: bool = False,
        backend: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.connectivity = connectivity
        self.memory = memory
        self.compute_full_tree = compute_full_tree
        self.compute_distances = compute_distances
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of X, of shape (n_samples, n_features), and cut it. `y` is ignored."""
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported: any two clusters may merge. Leave it as None.")
        linkage = check_linkage(self.linkage, metric_named(self.metric, self.p))
        with self._fitting_distances(X, self._stop()[0] or 1) as rows:
            tree = agnes(rows.pairs, LINKAGES[linkage]) if rows.pairs.n_rows > 1 else np.empty((0, 4))
            self._store(rows, tree, whole=True)
        return self

    @property
    def n_connected_components_(self) -> int:
        return min(1, self.n_leaves_)


class DivisiveClustering(Hierarchy):
    """DIANA: split the cluster of the largest diameter, by growing a splinter group, until each row is alone.

    A split takes time in the square of the cluster's size, and memory is linear.

    Parameters
    ----------
    n_clusters : int or None, default=2
    metric : str, default="euclidean"
        Any that `gpuclust.metrics.pairwise_distances` takes, with `p` for "minkowski".
    distance_threshold : float, optional
        Instead of `n_clusters`: clusters of this diameter or more are split.
    compute_full_tree : bool, default=True
        If False, stop once the clusters asked for are found. `cut` then goes no further, `coefficient_` is NaN, and in
        `linkage_` the rows of a large unsplit cluster all join at its diameter.
    verbose : bool, default=False
        Show a progress bar on standard error.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed. Splits are made on the CPU.

    Attributes
    ----------
    labels_, linkage_, coefficient_, children_, distances_, n_clusters_, n_leaves_
        As for `AgglomerativeClustering`. A height is the diameter of the cluster that was split.
    n_features_in_, feature_names_in_, backend_, kernels_

    References
    ----------
    Macnaughton-Smith et al. (1964), Dissimilarity analysis. Kaufman and Rousseeuw (1990), Finding groups in data.

    Examples
    --------
    >>> model = DivisiveClustering(2).fit([[0], [1], [10], [12]])
    >>> model.linkage_[:, 2].tolist(), model.labels_.tolist(), model.coefficient_
    ([1.0, 2.0, 12.0], [0, 0, 1, 1], 0.875)
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        p: float = 2,
        distance_threshold: float | None = None,
        compute_full_tree: bool = True,
        verbose: bool = False,
        backend: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.distance_threshold = distance_threshold
        self.compute_full_tree = compute_full_tree
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of X, of shape (n_samples, n_features), and cut it. `y` is ignored."""
        (k, threshold), whole = self._stop(), bool(self.compute_full_tree)
        with (
            self._fitting_distances(X, k or 1) as rows,
            progress(bool(self.verbose), "DIANA", " large splits") as advance,
        ):
            least = 0.0 if whole else threshold * (1 - 1e-12) / rows.in_user_units(1.0)
            self._store(rows, diana(rows.pairs, None if whole else k, least, advance), whole)
        return self
