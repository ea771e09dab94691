"""Sweeps that choose the number of clusters or of neighbours."""

from gpuclust._exports import publish as _publish
from gpuclust.model_selection._k_sweep import KSweep as KSweep
from gpuclust.model_selection._sweep_k import sweep_k as sweep_k
from gpuclust.model_selection._sweep_neighbors import NeighborSweep as NeighborSweep
from gpuclust.model_selection._sweep_neighbors import sweep_neighbors as sweep_neighbors

__all__ = _publish(__name__)
