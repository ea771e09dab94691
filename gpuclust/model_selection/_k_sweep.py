"""What a sweep over k returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuclust._backend.arrays import Array


@dataclass(frozen=True, eq=False)
class KSweep:
    """What `sweep_k` found.

    Attributes
    ----------
    ks : ndarray of shape (n_ks,)
        Ascending.
    scores : dict of ndarray of shape (n_ks,)
        "inertia", "davies_bouldin" and "bic", where lower is better; "silhouette", "calinski_harabasz" and "gap",
        where higher is; and the standard errors "silhouette_se" (zero if exact) and "gap_se". Undefined ones are NaN.
    best_k : int
        The recommendation. It is 1, whatever `ks` is, if the data has no clusters.
    runner_up : int or None
    reason : str
        In plain words, with how far the criteria agree.
    elbow : int or None
        Where the cost curve bends, if it does so more than that of noise.
    picks : dict
        The k that each criterion would choose by itself.
    at_edge : bool
        Whether a better k may lie outside `ks`.
    method, backend_ : str
    """

    ks: Array
    scores: dict[str, Array]
    best_k: int
    runner_up: int | None
    reason: str
    elbow: int | None
    picks: dict[str, int]
    at_edge: bool
    method: str
    backend_: str
    _model: Callable[[int], Any] = field(repr=False)

    def model(self, k: int | None = None) -> Any:
        """The fitted estimator for `k`, which is 1 or one of `ks`; the default is `best_k`.

        The sweep keeps a reference to X rather than labels for every k, so X must not have been changed.
        """
        k = self.best_k if k is None else k
        if isinstance(k, bool) or k not in [1, *self.ks.tolist()]:
            raise ValueError(f"k={k!r} was not fitted. The sweep has 1 and {self.ks.tolist()}.")
        return self._model(int(k))

    def to_frame(self) -> Any:
        """The scores as a pandas data frame, indexed by k."""
        import pandas

        return pandas.DataFrame(self.scores, index=pandas.Index(self.ks, name="k"))

    def plot(self, ax: Any = None) -> Any:
        """Draw every criterion against k, as `gpuclust.plot.criteria` does."""
        from gpuclust.plot._curves import criteria

        return criteria(self, ax=ax)

    def __repr__(self) -> str:
        span = f"{self.ks[0]}..{self.ks[-1]}"
        return f"KSweep(best_k={self.best_k}, runner_up={self.runner_up}, ks={span}, reason={self.reason!r})"
