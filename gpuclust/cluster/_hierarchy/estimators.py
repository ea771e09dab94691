"""The two hierarchical estimators, AGNES and DIANA."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.parameters import check_choice, check_integer, check_number
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Fields, progress
from gpuclust._base.fields import Count, Indices, Number
from gpuclust._base.metric_input import MetricInput
from gpuclust._primitives.metrics import Metric, metric_named
from gpuclust.cluster._distance_base import DistanceClusterer, DistanceData
from gpuclust.cluster._hierarchy import merge_list
from gpuclust.cluster._hierarchy.agnes import LINKAGES, agnes
from gpuclust.cluster._hierarchy.diana import diana
from gpuclust.cluster._hierarchy.linkage_matrix import LinkageMatrix, check_merges


def check_linkage(linkage: Any, metric: Metric) -> str:
    """Check that `linkage` names a linkage that works with the metric."""
    if LINKAGES[check_choice("linkage", linkage, LINKAGES)].needs_euclidean and not metric.rooted:
        raise ValueError(
            f'linkage="{linkage}" needs Euclidean coordinates, not metric="{metric.name}". '
            'Use linkage="average", "complete", "weighted" or "single".'
        )
    return str(linkage)


class Hierarchy(DistanceClusterer):
    """The base of the estimators that build a tree of clusters and cut it."""

    n_clusters: int | None
    distance_threshold: float | None
    linkage_: Array
    _saved_fields: ClassVar[Fields] = {
        **DistanceClusterer._saved_fields,
        "n_leaves_": Count("n_samples"),
        "linkage_": LinkageMatrix("n_samples"),
        "n_clusters_": Count("n_clusters", at_most="n_samples"),
        "labels_": Indices(("n_samples",), below="n_clusters", optional=True),
        "max_cut": Count(least=1, at_most="n_samples", attribute="_max_cut"),
        "coefficient_": Number(missing=True),
    }

    def cut(self, k: int) -> Array:
        """Cut the fitted tree into exactly `k` clusters, even among tied heights, in O(n_samples) time.

        Parameters
        ----------
        k : int
            The number of clusters.

        Returns
        -------
        ndarray of shape (n_samples,), int32
            Each row's cluster. Clusters are numbered in order of first appearance.
        """
        self._check_fitted()
        linkage = check_merges(self.linkage_, self.n_leaves_)
        if check_integer("k", k) > min(self._max_cut, self.n_leaves_):
            reason = "there are rows" if self._max_cut == self.n_leaves_ else "were split off before the fit stopped"
            raise ValueError(f"k={k} is more than the {self._max_cut:,} that {reason}.")
        return merge_list.cut(linkage, int(k))

    @property
    def children_(self) -> Array:
        """The two nodes that each merge joins, of shape (n_samples - 1, 2). Node n_samples + i is merge i."""
        return self.linkage_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> Array:
        """The height of each merge, of shape (n_samples - 1,)."""
        return self.linkage_[:, 2]

    def _check_parameters(self) -> Metric:
        """Check the parameters, and return the metric that they name."""
        self._stop()
        return metric_named(self.metric, self.p)

    def _stop(self) -> tuple[int | None, float]:
        """Return the number of clusters, or None, and the distance threshold that say where to cut."""
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold must be set, and the other must be None."
            )
        if self.n_clusters is None:
            return None, check_number("distance_threshold", self.distance_threshold)
        return check_integer("n_clusters", self.n_clusters), 0.0

    def _set_fit(self, X: Any, linkage: Array) -> Self:
        """Set the fitted attributes for X from a tree that was built elsewhere, with heights in the block's units."""
        with self._fitting_distances(X, MetricInput(self._check_parameters()), 1) as rows:
            self._store(rows, linkage.copy(), whole=True)
        return self

    def _store(self, rows: DistanceData, linkage: Array, whole: bool) -> None:
        """Set the fitted attributes. `whole` says whether the tree goes all the way down to single rows."""
        (k, threshold), n = self._stop(), len(linkage) + 1
        heights = linkage[:, 2] = rows.in_user_units(linkage[:, 2])
        # Where heights can fall, a merge stands only if all those before it do.
        k = k or 1 + int(np.count_nonzero(np.maximum.accumulate(heights) >= threshold))
        self.linkage_, self.n_leaves_, self.n_clusters_, self._max_cut = linkage, n, k, n if whole else k
        self.labels_ = merge_list.cut(linkage, k)
        first_merges = np.count_nonzero(linkage[:, :2] < n, axis=1)
        top = heights.max(initial=0)
        self.coefficient_ = math.nan if not whole else float(1 - first_merges @ (heights / top) / n) if top else 0.0


@supports(
    streams=False,
    downloads='the distances for "complete", "average" and "weighted"; X for "centroid" and "median", '
    "and under 48 columns",
)
class AgglomerativeClustering(Hierarchy):
    """Agglomerative clustering (AGNES), which merges the two nearest clusters until one is left.

    The linkages "ward", "centroid", "median" and "single" take linear memory, and about O(n_samples log n_samples) time
    with few features, or else quadratic time. The other linkages hold the n_samples^2 distances.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters to cut the tree into. It must be None if `distance_threshold` is set.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}, default="ward"
        How the distance between two clusters is defined, as in SciPy. "ward", "centroid" and "median" need Euclidean
        coordinates.
    distance_threshold : float, optional
        Clusters that are this far apart, or farther, are not merged. It replaces `n_clusters`.
    connectivity : None
        It is not supported, and must be None.
    memory : object, optional
        Accepted for compatibility with scikit-learn. Nothing is cached.
    compute_full_tree : bool or "auto", default="auto"
        Accepted for compatibility with scikit-learn. The whole tree is always built.
    compute_distances : bool, default=False
        Accepted for compatibility with scikit-learn. The heights are always kept.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances between rows are computed, as for `KMeans`. Merges are always made on the CPU.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,), int32
        Each row's cluster. Clusters are numbered in order of first appearance.
    linkage_ : ndarray of shape (n_samples - 1, 4)
        The tree, in SciPy's format. `children_` and `distances_` are its first three columns.
    coefficient_ : float
        The mean of 1 - (height of a row's first merge) / (greatest height). Near 1, the structure is strong.
    n_clusters_, n_leaves_ : int
        The number of clusters in `labels_`, and the number of rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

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
        """Build the tree of X by merging, and cut it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        reader, linkage = MetricInput(self._check_parameters()), self.linkage
        with self._fitting_distances(X, reader, self._stop()[0] or 1) as rows:
            tree = agnes(rows.pairs, LINKAGES[linkage]) if rows.pairs.n_rows > 1 else np.empty((0, 4))
            self._store(rows, tree, whole=True)
        return self

    def _check_parameters(self) -> Metric:
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported: any two clusters may merge. Leave it as None.")
        check_linkage(self.linkage, metric := super()._check_parameters())
        return metric

    @property
    def n_connected_components_(self) -> int:
        """The number of connected components, which is always 1 because any two clusters may merge."""
        return min(1, self.n_leaves_)


@supports(streams=False, downloads="always the distances")
class DivisiveClustering(Hierarchy):
    """Divisive clustering (DIANA), which splits the cluster of the largest diameter until each row is alone.

    A split grows a splinter group from the most distant row. It takes time in the square of the cluster's size, and
    memory is linear.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters to cut the tree into. It must be None if `distance_threshold` is set.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    p : float, default=2
        The power for "minkowski". It is at least 1, and may be infinite.
    distance_threshold : float, optional
        Clusters of this diameter or more are split. It replaces `n_clusters`.
    compute_full_tree : bool, default=True
        If False, the fit stops once it has the clusters asked for. `cut` then goes no further, `coefficient_` is NaN,
        and in `linkage_` the rows of a large unsplit cluster all join at its diameter.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed, as for `KMeans`. Splits are always made on the CPU.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,), int32
        Each row's cluster. Clusters are numbered in order of first appearance.
    linkage_ : ndarray of shape (n_samples - 1, 4)
        The tree, in SciPy's format. A height is the diameter of the cluster that was split.
    coefficient_ : float
        The mean of 1 - (diameter of a row's last cluster) / (greatest diameter). Near 1, the structure is strong.
    n_clusters_, n_leaves_ : int
        The number of clusters in `labels_`, and the number of rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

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
        """Build the tree of X by splitting, and cut it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        (k, threshold), whole = self._stop(), bool(self.compute_full_tree)
        with (
            self._fitting_distances(X, MetricInput(self._check_parameters()), k or 1) as rows,
            progress(bool(self.verbose), "DIANA", " large splits") as advance,
        ):
            least = 0.0 if whole else threshold * (1 - 1e-12) / rows.in_user_units(1.0)
            self._store(rows, diana(rows.pairs, None if whole else k, least, advance), whole)
        return self
