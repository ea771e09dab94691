"""The HDBSCAN estimator."""

import math
import sys
from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.parameters import check_choice, check_integer
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Fields
from gpuclust._base.fields import Count, Floats, Indices, Number, require
from gpuclust._base.metric_input import MetricInput
from gpuclust._primitives.metrics import Metric
from gpuclust.cluster._density.centers import centroids, medoids
from gpuclust.cluster._density.condensed_tree import (
    CondensedTree,
    FlatClusters,
    Selection,
    condense,
    outlier_scores,
    select_clusters,
)
from gpuclust.cluster._density.cutting import Cuts
from gpuclust.cluster._density.density_base import DensityClusterer, KeptRows, check_distance, check_positive
from gpuclust.cluster._density.density_tree import DensityTree, density_tree
from gpuclust.cluster._distance_base import DistanceData
from gpuclust.cluster._hierarchy import merge_list
from gpuclust.cluster._hierarchy.linkage_matrix import LinkageMatrix, check_merges
from gpuclust.cluster._hierarchy.pointers import components_of, numbered_in_order
from gpuclust.neighbors._queries import Neighbors, k_nearest

_FINDERS = {"centroids_": centroids, "medoids_": medoids}
_CENTERS = {None: (), "centroid": ("centroids_",), "medoid": ("medoids_",), "both": tuple(_FINDERS)}
_MOST_ALPHA = 1e6  # Up to here, scaling the core distances cannot overflow.


@supports(streams=False, sparse=True, note="but `predict` does", downloads="always X, which the model keeps")
class HDBSCAN(DensityClusterer):
    """Clustering that tries every radius of DBSCAN, and keeps the clusters that last longest.

    A row's core distance is that to its `min_samples`-th nearest row. Two rows' mutual reachability is the largest of
    their distance and their core distances, and the clusters come from its exact minimum spanning tree. Memory is
    linear. The time is about O(n_samples log n_samples) with few features, and otherwise O(n_samples^2 * n_features).

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that count as a cluster.
    min_samples : int, optional
        Which nearest row gives a row's core distance, counting the row itself. The default is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split below this distance are kept together.
    max_cluster_size : int, optional
        The most rows in a cluster that "eom" may select.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    metric_params : dict, optional
        It may hold `p`, the power for "minkowski".
    alpha : float, default=1.0
        The distance between two rows, but not their core distances, is divided by this. "haversine" takes only 1.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Accepted for compatibility with scikit-learn. Every search gives the same answer, and the quickest is used.
    leaf_size : int, default=40
        Accepted for compatibility with scikit-learn.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        "eom" selects the clusters with the greatest excess of mass, and "leaf" those that never split.
    allow_single_cluster : bool, default=False
        Whether all the rows may be selected as one cluster.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres to compute. Medoids take time in the square of a cluster's size.
    copy : bool, default=True
        Accepted for compatibility with scikit-learn. X is never changed.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed, as for `KMeans`. The tree is always put together on the CPU.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,), int32
        Each row's cluster, or -1 for noise. Clusters are numbered in order of first appearance.
    probabilities_ : ndarray of shape (n_samples,)
        The strength of each row's membership, from 0 for noise to 1 for a row that stays until its cluster ends.
    outlier_scores_ : ndarray of shape (n_samples,)
        Each row's GLOSH score, from 0 at the densest part of its cluster toward 1 for an outlier.
    linkage_ : ndarray of shape (n_samples - 1, 4)
        The single-linkage tree of the mutual reachability distances, in SciPy's format.
    centroids_, medoids_ : ndarray of shape (n_clusters, n_features)
        The centres that `store_centers` asks for, in which the rows are weighted by `probabilities_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Campello, Moulavi and Sander (2013), Density-based clustering based on hierarchical density estimates. Campello,
    Moulavi, Zimek and Sander (2015), Hierarchical density estimates for data clustering, visualization, and outlier
    detection.

    Examples
    --------
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [10], [11], [12], [40]])
    >>> model.labels_.tolist(), model.cut(2).tolist(), model.predict([[13], [-20]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [0, 0, 0, 1, 1, 1, 1], [1, -1])
    """

    _saved_fields: ClassVar[Fields] = {
        **DensityClusterer._saved_fields,
        "linkage_": LinkageMatrix("n_samples"),
        "edges": Indices(("n_edges", 2), below="n_samples", dtype="int64", attribute="_edges"),
        "core_distances": Floats(("n_samples",), least=0, attribute="_core_distances"),
        "probabilities_": Floats(("n_samples",), least=0),
        "outlier_scores_": Floats(("n_samples",), least=0),
        "reaches": Floats(("n_labels",), attribute="_reaches"),
        "smallest_cluster": Count(least=2, attribute="_smallest_cluster"),
        "core_rank": Count(least=1, at_most="n_samples", attribute="_core_rank"),
        "distance_divisor": Number(positive=True, attribute="_distance_divisor"),
        "centroids_": Floats(None, optional=True),
        "medoids_": Floats(None, optional=True),
    }

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        backend: str | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of X, and select clusters from it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        reader = MetricInput(self._check_parameters())
        with self._fitting_distances(X, reader, 1) as rows:
            if (n_rows := rows.pairs.n_rows) < max(2, min_samples := self._min_samples()):
                raise ValueError(f"n_samples={n_rows}, but HDBSCAN needs 2 rows and at least {min_samples=}.")
            self._store(X, reader, rows, density_tree(rows.pairs, min_samples, float(self.alpha)))
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Label new rows without changing the clusters. Training rows get `labels_`.

        Of its 2 * `min_samples` nearest training rows, a row takes the label of the nearest by mutual reachability. It
        is noise if that distance is as large as the one at which the cluster split off. The time is that of the search.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            New rows. With ``metric="precomputed"``, it holds their distances to all the training rows.

        Returns
        -------
        array of shape (n_queries,), int32
            Each row's cluster, or -1 for noise.
        """
        with self._querying(X) as query:
            k = min(2 * self._core_rank, query.data.n_rows)
            return to_input_type(np.concatenate([self._labels_from(found) for found in k_nearest(query, k)]), X)

    def cut(self, k: int) -> Array:
        """Cut the fitted tree into exactly `k` groups, and label every row, in O(n_samples log n_samples) time.

        Outliers never count as a group, and each stays with the rows that it is nearest to in the tree.

        Parameters
        ----------
        k : int
            The number of groups.

        Returns
        -------
        ndarray of shape (n_samples,), int32
            Each row's group. Groups are numbered in order of first appearance.
        """
        tree = self._tree()
        if check_integer("k", k) > (n_rows := len(tree.core_distances)):
            raise ValueError(f"k={k} is more than the number of rows, which is {n_rows:,}.")
        return Cuts(tree, self._smallest_cluster).labels(int(k))

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Find the clusters of DBSCAN for any radius, without its border rows, in O(n_samples) time.

        Parameters
        ----------
        cut_distance : float
            Rows are linked if their mutual reachability is less than this.
        min_cluster_size : int, default=5
            Groups of fewer rows than this are noise.

        Returns
        -------
        ndarray of shape (n_samples,), int32
            Each row's cluster, or -1 for noise. Clusters are numbered in order of first appearance.
        """
        linkage, least = self._tree().linkage, check_integer("min_cluster_size", min_cluster_size)
        if cut_distance != math.inf:
            check_distance("cut_distance", cut_distance, self._kept.reader.metric, may_be_zero=True)
        k = 1 + int(np.count_nonzero(linkage[:, 2] >= cut_distance))
        groups = merge_list.cut(linkage, k)
        return numbered_in_order(np.where(np.bincount(groups)[groups] >= least, groups, -1), k)[0]

    def _check_parameters(self) -> Metric:
        """Check the parameters, and return the metric that they name."""
        metric = self._metric(None)
        self._min_samples()
        self._selection(metric)
        if not 1 / _MOST_ALPHA <= (alpha := check_positive("alpha", self.alpha)) <= _MOST_ALPHA:
            raise ValueError(f"alpha must be from {1 / _MOST_ALPHA:g} to {_MOST_ALPHA:g}, got {alpha!r}.")
        if alpha != 1 and not metric.proportional:
            raise ValueError(f'With metric="{metric.name}", alpha must be 1.')
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, list(filter(None, _CENTERS)))
            if not metric.takes_numbers:
                raise ValueError(f'store_centers needs coordinates, which metric="{metric.name}" does not take.')
        return metric

    def _min_samples(self) -> int:
        smallest = check_integer("min_cluster_size", self.min_cluster_size, 2)
        return smallest if self.min_samples is None else check_integer("min_samples", self.min_samples)

    def _selection(self, metric: Metric) -> Selection:
        if not isinstance(self.allow_single_cluster, bool | np.bool_):
            raise ValueError(f"allow_single_cluster must be True or False, got {self.allow_single_cluster!r}.")
        return Selection(
            check_choice("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf")),
            bool(self.allow_single_cluster),
            check_distance("cluster_selection_epsilon", self.cluster_selection_epsilon, metric, may_be_zero=True),
            math.inf if self.max_cluster_size is None else check_integer("max_cluster_size", self.max_cluster_size),
        )

    def _set_fit(self, X: Any, tree: DensityTree) -> Self:
        """Set the fitted attributes for X from its `density_tree`, which was built elsewhere with these parameters."""
        reader = MetricInput(self._check_parameters())
        with self._fitting_distances(X, reader, 1) as rows:
            self._store(X, reader, rows, tree._replace(linkage=tree.linkage.copy()))
        return self

    def _store(self, X: Any, reader: MetricInput, rows: DistanceData, tree: DensityTree) -> None:
        linkage, smallest = tree.linkage, int(self.min_cluster_size)
        with np.errstate(over="ignore"):
            linkage[:, 2] = np.minimum(rows.in_user_units(linkage[:, 2]), sys.float_info.max)
            core_distances = np.minimum(rows.in_user_units(tree.core_distances), sys.float_info.max)
        condensed, kept = condense(linkage, smallest), KeptRows.of(reader, rows, X)
        flat = select_clusters(condensed, self._selection(reader.metric))
        found = {name: _FINDERS[name](rows.pairs, kept.matrix, flat) for name in _CENTERS[self.store_centers]}
        self.outlier_scores_ = outlier_scores(condensed)
        for name in _FINDERS:
            self.__dict__.pop(name, None)
        self.__dict__.update(found)
        self.labels_, self.probabilities_, self.linkage_ = flat.labels, flat.probabilities, linkage
        self._kept, self._kept_labels, self._edges = kept, flat.labels.copy(), tree.edges
        self._core_distances, self._reaches = core_distances, np.r_[flat.reaches, -1.0]
        self._smallest_cluster, self._core_rank = smallest, self._min_samples()
        self._distance_divisor = float(self.alpha)

    def _tree(self) -> DensityTree:
        self._check_fitted()
        return DensityTree(check_merges(self.linkage_, len(self._core_distances)), self._edges, self._core_distances)

    def _condensed(self) -> tuple[CondensedTree, FlatClusters]:
        """Work out again the condensed tree, which the model does not keep, and its selected clusters."""
        condensed = condense(self._tree().linkage, self._smallest_cluster)
        flat = select_clusters(condensed, self._selection(self._kept.reader.metric))
        if not np.array_equal(flat.labels, self._kept_labels):
            raise ValueError("The parameters that select clusters have changed since the fit. Call fit again.")
        return condensed, flat

    def _labels_from(self, found: Neighbors) -> Array:
        """Label some new rows, given their nearest training rows. A new row counts itself toward its core distance."""
        distances, rows, rank = to_host(found.distances), to_host(found.rows), self._core_rank
        reachabilities = np.maximum(distances / self._distance_divisor, self._core_distances[rows])
        if rank > 1:
            np.maximum(reachabilities, distances[:, rank - 2, None], out=reachabilities)
        is_copy = distances[:, 0] == 0
        best = np.arange(len(rows)), np.where(is_copy, 0, reachabilities.argmin(axis=1))
        labels = self._kept_labels[rows[best]]
        return np.where(is_copy | (reachabilities[best] <= self._reaches[labels]), labels, -1)

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        n_rows, n_clusters = len(self.labels_), int(self.labels_.max()) + 1
        require(len(self._kept.values) == n_rows, "kept_rows must hold every row")
        require(len(self._reaches) == n_clusters + 1, "reaches must have a value for each label and for noise")
        require((np.diff(self.linkage_[:, 2]) >= 0).all(), "linkage_ must have ascending heights")
        require(np.isfinite(self.linkage_[-1:, 2]).all(), "linkage_ must have finite heights")
        is_tree = len(self._edges) == n_rows - 1 and not components_of(n_rows, *self._edges.T).any()
        require(is_tree, "edges must be a spanning tree")
        for name in fields.keys() & _FINDERS:
            require(fields[name].shape == (n_clusters, self.n_features_in_), f"{name} must have a row for each cluster")
        self._kept_labels = self.labels_.copy()
