"""The public estimators, for tests that run on each of them."""

import gpuclust
from gpuclust._base.estimator import Estimator

ESTIMATOR_NAMES = [
    name
    for name in gpuclust.__all__
    if isinstance(kind := getattr(gpuclust, name), type) and issubclass(kind, Estimator)
]
CAPABILITIES = {
    name: member._capabilities
    for name in gpuclust.__all__
    if hasattr(member := getattr(gpuclust, name), "_capabilities")
}
"""What each public estimator and function declares that it runs on."""
