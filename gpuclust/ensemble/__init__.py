"""Boosted decision stumps."""

from gpuclust._exports import publish as _publish
from gpuclust.ensemble._adaboost import AdaBoostClassifier as AdaBoostClassifier

__all__ = _publish(__name__)
