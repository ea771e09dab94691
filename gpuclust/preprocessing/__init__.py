"""Scalers that make columns comparable."""

from gpuclust._exports import publish as _publish
from gpuclust.preprocessing._min_max import MinMaxScaler as MinMaxScaler
from gpuclust.preprocessing._standard import StandardScaler as StandardScaler

__all__ = _publish(__name__)
