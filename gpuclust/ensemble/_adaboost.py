"""The AdaBoost estimator."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import checked_matrix
from gpuclust._backend.parameters import check_integer, check_number
from gpuclust._base.blockwise import blockwise
from gpuclust._base.estimator import Estimator
from gpuclust._base.targets import accuracy_of, as_classes, labels_to_input_type
from gpuclust._base.validation import as_weights
from gpuclust._data.block import Block
from gpuclust.ensemble._samme import samme, staged_votes
from gpuclust.ensemble._stumps import Stumps

Reading = Callable[[Any, Array], Array]
"""From an array namespace and each class's share of the say, (n_classes, n_rows): a result for each row."""


class AdaBoostClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Boosted decision stumps (SAMME), for any number of classes.

    Each stump is the best of every cut of every column, by Gini impurity. After one sort, a round takes
    O(n_samples * n_features) time. Extra memory is about one copy of X.

    Parameters
    ----------
    estimator : None
        Only stumps are supported.
    n_estimators : int, default=50
        Fewer are kept if one is perfect, or no better than chance.
    learning_rate : float, default=1.0
    resample : bool, default=False
        Fit each stump to rows drawn by weight, rather than to the weighted rows.
    random_state : int, RandomState, Generator or None, default=None
        Used only with `resample`.
    backend : {"numpy", "cupy", "auto"} or None, default=None

    Attributes
    ----------
    estimators_ : list of (feature, threshold, below, above)
        A stump gives ``classes_[below]`` where the feature is at most the threshold, and else ``classes_[above]``.
    estimator_weights_, estimator_errors_ : ndarray of shape (len(estimators_),)
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the stumps' weights.
    classes_, n_classes_, n_features_in_, feature_names_in_, backend_, kernels_

    References
    ----------
    Freund and Schapire (1997), A decision-theoretic generalization of on-line learning. Zhu, Zou, Rosset and Hastie
    (2009), Multi-class AdaBoost.

    Examples
    --------
    >>> model = AdaBoostClassifier().fit([[0], [1], [2], [3], [4], [5]], ["a", "a", "b", "b", "c", "c"])
    >>> model.predict([[0.4], [2.6], [9]]).tolist()
    ['a', 'b', 'c']
    """

    def __init__(
        self,
        estimator: None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        resample: bool = False,
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.resample = resample
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, of shape (n_samples, n_features), to the labels `y`. A row of weight 2 counts as two rows."""
        if self.estimator is not None:
            raise ValueError("estimator must be None: only decision stumps are supported.")
        n_rounds, rate = (
            check_integer("n_estimators", self.n_estimators),
            check_number("learning_rate", self.learning_rate, 1e-300),
        )
        draws = Draws(self.random_state) if self.resample else None
        with self._fitting(X) as (backend, matrix):
            xp, (n, d) = backend.xp, matrix.values.shape
            (names, *others), codes = as_classes(y, n)
            if others:
                raise ValueError(f"y must be 1-dimensional, got {1 + len(others)} columns.")
            block = Block(backend, matrix.values, matrix.magnitude, as_weights(sample_weight, n, backend).values)
            classes = backend.asarray(codes[:, 0])
            if block.weights is not None and not xp.all(block.weights > 0):
                (kept,) = xp.nonzero(block.weights)
                block, classes = block.subset(kept), xp.take(classes, kept)
            stumps = Stumps(block, classes, len(names))
            rounds = samme(block, stumps, classes, xp.unique_values(classes).shape[0], n_rounds, rate, draws)
            self.classes_, self.n_classes_ = names, len(names)
            self.estimators_ = [each.stump for each in rounds]
            self.estimator_weights_ = np.array([each.alpha for each in rounds])
            self.estimator_errors_ = np.array([each.error for each in rounds])
            alphas = [each.alpha * (each.stump.threshold < np.inf) for each in rounds]
            self.feature_importances_ = np.bincount([each.stump.feature for each in rounds], alphas, d) / (
                sum(alphas) or 1
            )
        return self

    @blockwise
    def predict(self, X: Any) -> Array:
        """The class with the most say, the first on a tie."""
        winners = to_host(self._read(X, _winners, columns=()))
        return labels_to_input_type(self.classes_[winners], X)

    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """A softmax of the classes' shares of the say, as in scikit-learn, of shape (n_samples, n_classes)."""
        return to_input_type(self._read(X, _probabilities, (self._n_classes,)), X)

    @blockwise
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return to_input_type(
            self._read(X, lambda xp, shares: xp.log(_probabilities(xp, shares)), (self._n_classes,)), X
        )

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Of shape (n_samples, n_classes), or (n_samples,) for two classes, where positive means the second."""
        return to_input_type(self._read(X, _decisions, () if self._n_classes == 2 else (self._n_classes,)), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows that `predict` gets right."""
        return accuracy_of(self.predict(X), y, sample_weight)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict`, after each stump."""
        return (labels_to_input_type(self.classes_[to_host(found)], X) for found in self._stages(X, _winners))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba`, after each stump."""
        return (to_input_type(found, X) for found in self._stages(X, _probabilities))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function`, after each stump."""
        return (to_input_type(found, X) for found in self._stages(X, _decisions))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score`, after each stump."""
        return (accuracy_of(guesses, y, sample_weight) for guesses in self.staged_predict(X))

    @property
    def _n_classes(self) -> int:
        return len(getattr(self, "classes_", ()))

    def _votes(self, block: Block) -> Iterator[Array]:
        return staged_votes(block, self.estimators_, self.estimator_weights_.tolist(), self.n_classes_)

    def _read(self, X: Any, reading: Reading, columns: tuple[int, ...]) -> Array:
        with self._applying(X) as (backend, matrix):
            xp, block, total = (
                backend.xp,
                Block(backend, matrix.values, matrix.magnitude),
                np.cumsum(self.estimator_weights_)[-1],
            )
            if columns:
                out = checked_matrix(
                    backend, (block.n_rows, columns[0]), xp.float64, "scores", "Use predict, or fewer rows."
                )
            else:
                out = backend.empty(block.n_rows, xp.int64 if reading is _winners else xp.float64)

            def read(rows: slice) -> Array:
                return reading(xp, deque(self._votes(block.subset(rows)), maxlen=1)[0] / float(total))

            return backend.fill_tiles(out, read, backend.tile_rows(self.n_classes_ + 16, at_least=1024))

    def _stages(self, X: Any, reading: Reading) -> Iterator[Array]:
        with self._applying(X) as (backend, matrix):
            stages = self._votes(Block(backend, matrix.values, matrix.magnitude))
        for total in np.cumsum(self.estimator_weights_).tolist():
            with backend.active():
                found = reading(backend.xp, next(stages) / total)
            yield found


def _winners(xp: Any, shares: Array) -> Array:
    return xp.argmax(shares, axis=0)


def _decisions(xp: Any, shares: Array) -> Array:
    k = shares.shape[0]
    return 2 * (shares[1, :] - shares[0, :]) if k == 2 else ((k * shares - 1) / max(k - 1, 1)).T


def _probabilities(xp: Any, shares: Array) -> Array:
    k = shares.shape[0]
    odds = xp.exp(shares * (k / max(k - 1, 1) ** 2))
    return (odds / xp.sum(odds, axis=0)).T
