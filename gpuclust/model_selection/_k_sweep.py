"""What a sweep over k returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust.model_selection._stability import Stability


class Alternative(NamedTuple):
    """Another number of clusters that can be defended, and how well its clusters come back under resampling."""

    k: int
    stability: float


@dataclass(frozen=True, eq=False)
class KSweep:
    """The result of `sweep_k`. Each parameter is also a read-only attribute.

    Parameters
    ----------
    ks : ndarray of shape (n_ks,)
        The numbers of clusters that were scored, in ascending order.
    scores : dict of ndarray of shape (n_ks,)
        Lower is better for "inertia", "davies_bouldin" and "bic", and higher for "silhouette", "calinski_harabasz" and
        "gap". "silhouette_se" (zero if exact) and "gap_se" are standard errors. An undefined score is NaN.
    best_k : int
        The recommended number of clusters. It is 1, whatever `ks` is, if the data has no clusters.
    evidence : {"clear", "weak", "none"}
        How sure the recommendation is. With "none", `best_k` is 1.
    alternatives : list of (k, stability)
        Up to three other numbers of clusters that can be defended, as named tuples, the best first. If the evidence is
        "none", they are the steadiest ways to cut the data anyway.
    runner_up : int or None
        The next best number of clusters.
    reason : str
        Why `best_k` was chosen and how sure that is, in plain words.
    elbow : int or None
        The k at which the cost curve bends, for k-means, if its clusters are real.
    picks : dict
        The k that each criterion would choose by itself.
    at_edge : bool
        Whether a better k may lie outside `ks`.
    method : str
        The method that was swept. If "auto" was asked for, it is the one that was chosen.
    backend_ : str
        The backend that ran the sweep.
    _model : callable
        The function behind `model`, which makes the estimator for a k.
    _labels : callable
        The function behind `labels`.
    _stability : object
        The sampled rows behind `stability`.

    Examples
    --------
    >>> from gpuclust import sweep_k
    >>> result = sweep_k([[0], [1], [2], [50], [51], [52]], [2, 3], random_state=0)
    >>> result.scores["inertia"].tolist(), result.model(2).inertia_
    ([4.0, 2.5], 4.0)
    """

    ks: Array
    scores: dict[str, Array]
    best_k: int
    evidence: str
    alternatives: list[Alternative]
    runner_up: int | None
    reason: str
    elbow: int | None
    picks: dict[str, int]
    at_edge: bool
    method: str
    backend_: str
    _model: Callable[[int], Any] = field(repr=False)
    _labels: Callable[[int], Array] = field(repr=False)
    _stability: Stability = field(repr=False)

    def model(self, k: int | None = None) -> Any:
        """Make the fitted estimator for one number of clusters.

        The sweep keeps a reference to X rather than labels for every k, so X must not have been changed.

        Parameters
        ----------
        k : int, optional
            The number of clusters, which is 1 or one of `ks`. The default is `best_k`.

        Returns
        -------
        estimator
            A `KMeans`, `GaussianMixture`, `KMedoids`, `AgglomerativeClustering` or `DivisiveClustering`. For
            "hdbscan" it is an `HDBSCAN` fitted to all of X, whose own `labels_` do not depend on k. Its `cut(k)` gives
            k clusters, which differ from `labels(k)` where the sweep passed over a shallow valley or used a sample.
        """
        return self._model(self._checked(k))

    def labels(self, k: int | None = None) -> Array:
        """Label every row of X, which must not have been changed since the sweep.

        Parameters
        ----------
        k : int, optional
            The number of clusters, which is 1 or one of `ks`. The default is `best_k`.

        Returns
        -------
        array of shape (n_samples,)
            Labels from 0 to k - 1, with the array type and device of X. No row is left as noise.
        """
        return self._labels(self._checked(k))

    def stability(self, k: int | None = None) -> float:
        """Measure how well the clusters come back when four fifths of a sample of the rows are clustered afresh.

        Parameters
        ----------
        k : int, optional
            The number of clusters, which is 1 or one of `ks`. The default is `best_k`.

        Returns
        -------
        float
            The Jaccard overlap of each cluster with its best match, averaged over the clusters and eight resamples.
            It lies between 0 and 1. Above 0.85 is steady, and below 0.6 the clusters dissolve.
        """
        return self._stability.of([self._checked(k)])[0]

    def _checked(self, k: int | None) -> int:
        k = self.best_k if k is None else k
        if isinstance(k, bool) or k not in [1, *self.ks.tolist()]:
            raise ValueError(f"k={k!r} was not fitted. The sweep has 1 and {self.ks.tolist()}.")
        return int(k)

    def to_frame(self) -> Any:
        """Put the scores in a table.

        Returns
        -------
        pandas.DataFrame
            A row for each k, and a column for each score.
        """
        import pandas

        return pandas.DataFrame(self.scores, index=pandas.Index(self.ks, name="k"))

    def plot(self, ax: Any = None) -> Any:
        """Draw every criterion against k, as `gpuclust.plot.criteria` does.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from gpuclust.plot import criteria

        return criteria(self, ax=ax)

    def __repr__(self) -> str:
        span = f"{self.ks[0]}..{self.ks[-1]}"
        return f"KSweep(best_k={self.best_k}, evidence={self.evidence!r}, ks={span}, reason={self.reason!r})"
