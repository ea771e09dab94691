"""Mini-batch k-means whose step size shrinks from batch to batch, for many centres in many dimensions.

A row is drawn toward the centre that it helped to place, which in many dimensions stops Lloyd's iteration early. Means
of recent batches do not hold the rows that they are given next, so they keep improving, and do so many times in each
pass over the data. E-means (arXiv:2611.09501) anneals its step for the same reason.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from gpuclust._backend.arrays import Array
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._primitives.batch_totals import batch_totals
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.sampling import mostly_zeros
from gpuclust._primitives.totals import ClusterTotals
from gpuclust.cluster._kmeans.lloyd import Lloyd
from gpuclust.cluster._kmeans.minibatch import RunningMeans, batches
from gpuclust.cluster._kmeans.relocation import relocate_untried

ROWS_PER_CENTER = 2048
"""The batches hold at most this many rows for each centre between them, after which little is left to gain."""
LEAST_ROWS_PER_CENTER = 3
"""A batch holds at least this many rows for each centre, or else most clusters would get none."""
_EPOCHS, _N_BATCHES = 4, 24
_RELOCATIONS = (1, 3, 6, 10)
"""Centres are relocated after these batches, while there is still time for the others to adjust."""
_FIRST_MEMORY, _LAST_STEP = 2, 0.2
"""At first a centre remembers about two rows. By the end, the share that it forgets has fallen to a fifth."""
_PRIOR_ROWS = 4.0
"""On pure noise, the mean of all the rows counts for this many rows in each centre."""


def anneal(data: Source, starts: Sequence[Array], spherical: bool, draws: Draws) -> tuple[list[Array], ClusterTotals]:
    """Improve each of the starts. Return the centres of each fit, and the stacked totals of the last batch."""
    k = starts[0].shape[0]
    layout = FitLayout(data.backend, (k,) * len(starts))
    means = RunningMeans(layout.stack(starts), data.backend.full(k * len(starts), 0.0), layout)
    size = max(min(_EPOCHS * data.n_rows, ROWS_PER_CENTER * k) // _N_BATCHES, LEAST_ROWS_PER_CENTER * k)
    size = data.n_rows // (data.n_rows // size)  # A whole number of batches then holds nearly every row.
    first_step, prior = size / (size + _FIRST_MEMORY * k), None
    for number, batch in enumerate(islice(batches(data, size, draws, _N_BATCHES), _N_BATCHES)):
        if not (number or spherical or mostly_zeros(data.block_of(starts[0], None))):
            prior = _Prior(batch, batch_totals(batch, starts[0], FitLayout(data.backend, (k,))), starts[0])
        centers = means.centers if prior is None else prior.shrink(means)
        lloyd = Lloyd(batch, layout.unstack(centers), spherical) if number in _RELOCATIONS else None
        totals = lloyd.state.totals if lloyd else batch_totals(batch, centers, layout)
        step = first_step * (1 - (1 - _LAST_STEP) * (number / (_N_BATCHES - 1)) ** 2)
        means = means.merged(batch, totals, spherical, memory=1 - step)
        if lloyd:
            means = replace(means, centers=relocate_untried(lloyd, means.centers, draws))
    return layout.unstack(means.centers), totals


class _Prior:
    """This shrinks the mean of a few rows toward the mean of all (James and Stein, 1961), as far as it may be noise.

    In many dimensions such a mean is far from every other row, so it would otherwise never be given any.
    """

    def __init__(self, batch: Source, totals: ClusterTotals, seeds: Array) -> None:
        xp = totals.xp
        self._xp, self._mean, self._row_weight = xp, totals.mean(), xp.sum(totals.weights) / batch.n_rows
        # A row and its seed are both a cluster's radius from its mean, so their squared distance is twice the variance.
        within, total = float(totals.inertia_about(seeds)) / 2, float(xp.sum(totals.scatters)) + totals.between()
        self._n_rows = _PRIOR_ROWS * min(1.0, within / total) ** 2 if total else 0.0

    def shrink(self, means: RunningMeans) -> Array:
        """Return the centres that the next batch's rows should be assigned to."""
        counts = self._xp.maximum(means.masses / self._row_weight, 1.0)
        centers = means.centers - self._mean
        centers *= (counts / (counts + self._n_rows))[:, None]
        centers += self._mean
        return centers
