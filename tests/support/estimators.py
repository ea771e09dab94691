"""The public estimators, for tests that run on each of them."""

from sklearn.base import BaseEstimator

import gpuclust

ESTIMATOR_NAMES = [
    name
    for name in gpuclust.__all__
    if isinstance(kind := getattr(gpuclust, name), type) and issubclass(kind, BaseEstimator)
]
