"""The AdaBoost estimator."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._backend.draws import Draws
from gpuclust._backend.memory import checked_matrix, require_memory
from gpuclust._backend.parameters import check_integer, check_number
from gpuclust._base.blockwise import blockwise
from gpuclust._base.capabilities import supports
from gpuclust._base.estimator import Estimator, Fields
from gpuclust._base.fields import Floats, Indices, Labels
from gpuclust._base.targets import accuracy_of, as_classes, labels_to_input_type
from gpuclust._base.validation import as_weights
from gpuclust._data.block import Block
from gpuclust.ensemble._samme import samme, staged_votes
from gpuclust.ensemble._stumps import Stump, Stumps

Readout = Callable[[Any, Array], Array]
"""It takes an array namespace and the shares of the vote, of shape (n_classes, n_rows), and answers by row."""
_STUMP_FIELDS = ("stump_features", "stump_thresholds", "stump_classes_below", "stump_classes_above")


@supports(streams=False, note="but `predict` does")
class AdaBoostClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Boosted decision stumps (SAMME), for any number of classes.

    Each stump is the best of every cut of every column, by Gini impurity. After one sort, a round takes
    O(n_samples * n_features) time, and extra memory is about one copy of X. Predicting takes
    O(n_samples * n_estimators) time.

    Parameters
    ----------
    estimator : None
        Only stumps are supported, so it must be None.
    n_estimators : int, default=50
        The most stumps to fit. Boosting stops early if one is perfect, or no better than chance.
    learning_rate : float, default=1.0
        The factor by which each stump's weight is multiplied.
    resample : bool, default=False
        Whether to fit each stump to rows drawn by weight, rather than to the weighted rows.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the draws. It is used only with `resample`.
    backend : {"numpy", "cupy", "auto"} or None, default=None
        Where to compute. None follows `use_backend`, then ``GPUCLUST_BACKEND``, then the input.

    Attributes
    ----------
    estimators_ : list of (feature, threshold, below, above)
        The stumps. Each gives ``classes_[below]`` where the feature is at most the threshold, and else
        ``classes_[above]``.
    estimator_weights_, estimator_errors_ : ndarray of shape (len(estimators_),)
        The weight of each stump's vote, and its weighted error when it was fitted.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the stumps' weights.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if X had columns named by strings.
    backend_, kernels_ : str
        What ran the fit: "numpy" or "cupy", and "portable" or "fused".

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

    _saved_fields: ClassVar[Fields] = {
        **Estimator._saved_fields,
        "classes_": Labels("n_classes"),
        "estimator_weights_": Floats(("n_stumps",), positive=True),
        "estimator_errors_": Floats(("n_stumps",), least=0),
        "feature_importances_": Floats(("n_features",), least=0),
        "stump_features": Indices(("n_stumps",), below="n_features", dtype="int64"),
        "stump_thresholds": Floats(("n_stumps",), infinite=True),
        "stump_classes_below": Indices(("n_stumps",), below="n_classes", dtype="int64"),
        "stump_classes_above": Indices(("n_stumps",), below="n_classes", dtype="int64"),
    }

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
        """Fit stumps in turn, each with more weight on the rows that the earlier ones got wrong.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The labels, as numbers or strings.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        n_rounds, rate = self._check_parameters()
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
        """Predict the class with the largest weighted vote of the stumps.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples,)
            The predicted labels. A tie goes to the class that comes first in `classes_`.
        """
        winners = to_host(self._evaluate(X, _winners, columns=()))
        return labels_to_input_type(self.classes_[winners], X)

    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """Estimate the classes' probabilities by a softmax of their shares of the vote, as scikit-learn does.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes), float64
            The probabilities, in the order of `classes_`.
        """
        return to_input_type(self._evaluate(X, _probabilities, (self._n_classes,)), X)

    @blockwise
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes), float64
            The log probabilities, in the order of `classes_`.
        """
        return to_input_type(
            self._evaluate(X, lambda xp, shares: xp.log(_probabilities(xp, shares)), (self._n_classes,)), X
        )

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Compute a score for each class from its share of the weighted vote.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes) or (n_samples,), float64
            The scores. For two classes there is one for each row, and it is positive for the second class.
        """
        return to_input_type(self._evaluate(X, _decisions, () if self._n_classes == 2 else (self._n_classes,)), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        float
            The weighted share of rows that are predicted correctly.
        """
        return accuracy_of(self.predict(X), y, sample_weight)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Predict the classes after each stump in turn, with O(n_samples * n_classes) memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        iterator of arrays of shape (n_samples,)
            What `predict` gives with one stump, with two, and so on.
        """
        return (labels_to_input_type(self.classes_[to_host(found)], X) for found in self._stages(X, _winners))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Estimate the probabilities after each stump in turn, with O(n_samples * n_classes) memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        iterator of arrays of shape (n_samples, n_classes)
            What `predict_proba` gives with one stump, with two, and so on.
        """
        return (to_input_type(found, X) for found in self._stages(X, _probabilities))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Compute the classes' scores after each stump in turn, with O(n_samples * n_classes) memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.

        Returns
        -------
        iterator of arrays of shape (n_samples, n_classes) or (n_samples,)
            What `decision_function` gives with one stump, with two, and so on.
        """
        return (to_input_type(found, X) for found in self._stages(X, _decisions))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Compute the accuracy after each stump in turn, with O(n_samples * n_classes) memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns that were seen in `fit`.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A row of weight 2 counts as two rows.

        Returns
        -------
        iterator of float
            What `score` gives with one stump, with two, and so on.
        """
        return (accuracy_of(guesses, y, sample_weight) for guesses in self.staged_predict(X))

    def _check_parameters(self) -> tuple[int, float]:
        """Check the parameters, and return the number of rounds and the learning rate."""
        if self.estimator is not None:
            raise ValueError("estimator must be None: only decision stumps are supported.")
        n_rounds = check_integer("n_estimators", self.n_estimators)
        return n_rounds, check_number("learning_rate", self.learning_rate, 1e-300)

    def _to_fields(self) -> dict[str, Any]:
        return super()._to_fields() | dict(zip(_STUMP_FIELDS, zip(*self.estimators_, strict=True), strict=True))

    def _from_fields(self, fields: dict[str, Any]) -> None:
        super()._from_fields(fields)
        self.n_classes_ = len(self.classes_)
        self.estimators_ = list(map(Stump, *(fields[name].tolist() for name in _STUMP_FIELDS)))

    @property
    def _n_classes(self) -> int:
        return len(getattr(self, "classes_", ()))

    def _votes(self, block: Block) -> Iterator[Array]:
        return staged_votes(block, self.estimators_, self.estimator_weights_.tolist(), self.n_classes_)

    def _evaluate(self, X: Any, readout: Readout, columns: tuple[int, ...]) -> Array:
        """Apply `readout` to the final vote, a tile at a time. `columns` is the shape of one row's result."""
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
                out = backend.empty(block.n_rows, xp.int64 if readout is _winners else xp.float64)

            def read(rows: slice) -> Array:
                return readout(xp, deque(self._votes(block.subset(rows)), maxlen=1)[0] / float(total))

            return backend.fill_tiles(out, read, backend.tile_rows(self.n_classes_ + 16, at_least=1024))

    def _stages(self, X: Any, readout: Readout) -> Iterator[Array]:
        """Yield `readout` of the vote after each stump."""
        with self._applying(X) as (backend, matrix):
            n_rows, advice = matrix.values.shape[0], "Pass fewer rows at a time."
            require_memory(backend, 32 * n_rows * self.n_classes_, f"The staged votes of {n_rows:,} rows", advice)
            stages = self._votes(Block(backend, matrix.values, matrix.magnitude))
        for total in np.cumsum(self.estimator_weights_).tolist():
            with backend.active():
                found = readout(backend.xp, next(stages) / total)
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
