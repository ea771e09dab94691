"""The assignment step of Lloyd's iteration over all the blocks of some data, for several fits at once."""

from collections.abc import Sequence

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._data.source import PerBlock, Source
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.nearest import nearest_centers
from gpuclust._primitives.totals import ClusterTotals, Membership, cluster_totals, label_in_fits

_MAX_KEPT_LABELS = 2**22  # With their bounds, this many take some 50 MB.
_MAX_FITS = 2**14  # A launch on a GPU takes fewer than 2**16 fits.


def fits_with_kept_labels(n_rows: int) -> int:
    """Say how many fits may each keep a label for every row. More would make memory grow with their number."""
    return max(1, min(_MAX_KEPT_LABELS // n_rows, _MAX_FITS))


class KeptAssignment:
    """Each block remembers its labels, totals and bounds, which makes a small move of the centres cheap."""

    def __init__(self, data: Source, centers: Array, layout: FitLayout) -> None:
        self._data, self._members = data, data.map(Membership, centers, layout)

    def reassign(self, centers: Array, fits: Sequence[int]) -> ClusterTotals:
        """Give each row its nearest centre in each of `fits`, and return the stacked totals of all the fits."""
        return self._data.reduce(_reassign, self._members, centers, fits)

    def refresh(self, fits: Sequence[int]) -> ClusterTotals:
        """Sum the stale clusters of these fits afresh."""
        return self._data.reduce(_refresh, self._members, fits)

    def labels(self, fits: Sequence[int]) -> PerBlock[Array]:
        """Return labels of shape (n_fits, n_rows), of which at least those of `fits` are filled in."""
        return self._data.map(lambda block, members: members.labels, self._members)

    def labels_of(self, fit: int) -> PerBlock[Array]:
        """Return one fit's labels."""
        return self._data.map(lambda block, members: members.labels[fit, :], self._members)


def _reassign(block: Block, members: Membership, centers: Array, fits: Sequence[int]) -> ClusterTotals:
    return members.reassign(centers, fits)


def _refresh(block: Block, members: Membership, fits: Sequence[int]) -> ClusterTotals:
    return members.refresh(fits)


class FreshAssignment:
    """Nothing is kept for each row, so this serves streamed data and any number of fits. The methods are as above."""

    def __init__(self, data: Source, centers: Array, layout: FitLayout) -> None:
        self._data, self._centers, self._layout = data, centers, layout
        self._blocks = data if len(layout.sizes) == 1 else data.in_small_blocks(len(layout.sizes) // 2)
        self._totals: ClusterTotals | None = None

    def reassign(self, centers: Array, fits: Sequence[int]) -> ClusterTotals:
        found = self._blocks.reduce(cluster_totals, centers, self._layout, fits, True)
        if self._totals is not None:
            pairs = zip(found.arrays, self._totals.arrays, strict=True)
            found = ClusterTotals(self._data.backend, *(self._layout.where(fits, *pair) for pair in pairs))
        self._centers, self._totals = centers, found
        return found

    def refresh(self, fits: Sequence[int]) -> ClusterTotals:
        return self.reassign(self._centers, fits)

    def labels(self, fits: Sequence[int]) -> PerBlock[Array]:
        return self._data.map(label_in_fits, self._centers, self._layout, fits)

    def labels_of(self, fit: int) -> PerBlock[Array]:
        return self._data.map(nearest_centers, self._centers[self._layout.spans[fit], :])


def assignment_for(data: Source, centers: Array, layout: FitLayout) -> KeptAssignment | FreshAssignment:
    """Keep each row's labels if the data is resident and they take little memory beside it."""
    affordable = layout.rows_per_fit is not None or len(layout.sizes) <= fits_with_kept_labels(data.n_rows)
    return (KeptAssignment if data.resident and affordable else FreshAssignment)(data, centers, layout)
