"""The DBSCAN estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.parameters import check_integer
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Fields
from gpuclust._base.fields import Indices, Number, require
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.validation import as_weights
from gpuclust._primitives.metrics import Metric
from gpuclust.cluster._density.core_rows import dbscan
from gpuclust.cluster._density.density_base import DensityClusterer, KeptRows, check_distance
from gpuclust.neighbors._queries import k_nearest


@supports(
    streams=False, sparse=True, note="but `predict` does", downloads="always the core rows, and X up to 7 columns"
)
class DBSCAN(DensityClusterer):
    """Clustering that links the rows of dense regions, and labels the rest as noise.

    A core row has at least `min_samples` rows within `eps`. Core rows within `eps` of each other share a cluster, and
    any other row joins its nearest core row if that is within `eps`. Memory is linear whatever `eps` is. The time is
    about O(n_samples log n_samples) with few features, and otherwise O(n_samples^2 * n_features).

    Parameters
    ----------
    eps : float, default=0.5
        The greatest distance between two neighbours. `plot.neighbor_distances` helps to choose it.
    min_samples : int, default=5
        The number or total weight of the rows within `eps` of a core row, which counts itself.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. With "precomputed", X is a square matrix of distances.
    metric_params : dict, optional
        It may hold `p`, which then replaces that parameter.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Accepted for compatibility with scikit-learn. Every search gives the same answer, and the quickest is used.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn.
    p : float, optional
        The power for "minkowski". It is at least 1, and may be infinite. None means 2.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn. Threads are set by `use_backend`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where distances are computed, as for `KMeans`. Rows are always linked on the CPU.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,), int32
        Each row's cluster, or -1 for noise. Clusters are numbered in the order of their first core rows.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
        The row numbers of the core rows, in ascending order.
    components_ : ndarray of shape (n_core_samples, n_features), or None
        The core rows, as a CSR array if X was sparse. It is None if the metric is precomputed or takes categories.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), A density-based algorithm for discovering clusters in large spatial databases
    with noise.

    Examples
    --------
    >>> model = DBSCAN(eps=1.5, min_samples=3).fit([[0], [1], [2], [10], [11], [12], [30]])
    >>> model.labels_.tolist(), model.core_sample_indices_.tolist(), model.predict([[12.4], [20]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [1, 4], [1, -1])
    """

    _saved_fields: ClassVar[Fields] = {
        **DensityClusterer._saved_fields,
        "kept_indices": Indices(("n_kept",), below="n_samples", dtype="int64", attribute="_kept_indices"),
        "radius": Number(positive=True, attribute="_radius"),
    }

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: Any = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the core rows of X, and label all its rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With ``metric="precomputed"``, it is the square matrix of their distances.
        y : None
            Ignored. It is accepted so that the estimator works in a pipeline.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows, and one of weight 0 is labelled as a new row.

        Returns
        -------
        self
            The fitted estimator.
        """
        reader, eps = MetricInput(self._check_parameters()), float(self.eps)
        with self._fitting_distances(X, reader, 1, sample_weight) as rows:
            pairs = rows.pairs
            given = as_weights(sample_weight, pairs.n_rows, pairs.block.backend)
            weights = None if given.values is None else to_host(given.values) * given.unit
            radius = pairs.metric.largest_reduced_distance(eps, rows.scale, pairs.block.n_features)
            labels, core_rows = dbscan(pairs, radius, int(self.min_samples), weights)
            # With no core rows, one row of noise is kept, so that `predict` and the model file need no special case.
            kept = core_rows if len(core_rows) else np.zeros(1, np.int64)
            self._kept = KeptRows.of(reader, rows, X, kept)
            self.labels_, self._kept_indices, self._radius = labels, kept, eps
            self._set_core_rows()
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """Give each row the cluster of its nearest core row, if that is within `eps`. Training rows get `labels_`.

        It takes the time of a search for one neighbour among the core rows. Under cosine, a row of zeros is at
        distance 1 even from the training row that it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            New rows. With ``metric="precomputed"``, it holds their distances to all the training rows.

        Returns
        -------
        array of shape (n_queries,), int32
            Each row's cluster, or -1 for noise. Of two equally near core rows, the earlier one decides.
        """
        self._check_fitted()
        with self._querying(X, self._kept_indices) as query:
            backend, xp = query.data.backend, query.data.backend.xp
            labels = backend.asarray(self._kept_labels)
            parts = [
                xp.where(found.distances[:, 0] <= self._radius, xp.take(labels, found.rows[:, 0]), -1)
                for found in k_nearest(query, 1)
            ]
            return to_input_type(xp.concat(parts), X)

    def _check_parameters(self) -> Metric:
        """Check the parameters, and return the metric that they name."""
        check_integer("min_samples", self.min_samples)
        check_distance("eps", self.eps, metric := self._metric(self.p))
        return metric

    def _set_core_rows(self) -> None:
        self._kept_labels = self.labels_[self._kept_indices]
        count = np.count_nonzero(self._kept_labels >= 0)
        self.core_sample_indices_ = self._kept_indices[:count].copy()
        self.components_ = self._kept.matrix[:count] if self._kept.reader.metric.takes_numbers else None

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        require((np.diff(self._kept_indices) > 0).all(), "kept_indices must be ascending")
        self._set_core_rows()
        require(len(self.core_sample_indices_) == len(self._kept_indices) or self.labels_.max() < 0, "a core is noise")
