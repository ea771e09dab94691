"""The functions that every body implements: the portable one, the CPU's kernels and the GPU's.

A body is a module. The portable body is the specification, and the others must give its answers. Arrays lie on the
block's device, and points and centres are float64.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.gaussians import Components, CovarianceRule, Moments, Stacking
from gpuclust._kernels.label_groups import Groups
from gpuclust._kernels.mixture_tasks import Chunks, Responsibilities
from gpuclust._kernels.portable.columns import ColumnMap
from gpuclust._kernels.portable.moves import Reassign, RunningSums
from gpuclust._kernels.reduced_distances import ReducedDistance
from gpuclust._kernels.request import Request
from gpuclust._kernels.steps import Steps


class Body(Protocol):
    """One implementation of all the primitives. `router.select` chooses among them."""

    FUSED: bool
    """Whether this body runs compiled kernels."""
    ADAPTS_ITS_SCREEN: bool
    """Whether a small first batch of queries lets a search find out cheaply that its screen is too coarse."""
    KMEANS_STEPS: Steps | None
    """Kernels for whole steps of k-means, or None if those are to be composed of the primitives below."""

    def has_kernel(self, block: Block, request: Request) -> bool:
        """Say whether this body has code of its own for the request."""

    def nearest_centers(self, block: Block, centers: Array) -> Array:
        """Give each row the int32 index of its nearest centre, the lower one on a tie."""

    def nearest_for_rows(self, block: Block, centers: Array, rows: Array) -> Array:
        """Do `nearest_centers` for the listed rows, and give all the others -1. Only the CPU is asked for this."""

    def nearest_in_fits(self, block: Block, fits: Sequence[Array]) -> Array:
        """Do `nearest_centers` for the centres of each fit, and stack the labels."""

    def reassigner(self, block: Block, n_centers: int) -> Reassign:
        """Make a function that does `nearest_centers` and `tally_moves` for centres that move a little each time."""

    def tally_moves(self, block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
        """Take each row whose label changed out of its `previous` cluster (-1 for none) and into its new one.

        The result is each cluster's change in the sum of w (x - anchor), and a ledger of four columns: the changes in
        the sums of w and of w |x - anchor|^2, and then their turnovers, in which leaving rows count as positive too.
        """

    def update_totals(
        self, block: Block, running: RunningSums, added: Array, entries: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Add a result of `tally_moves` to `running` in place, and derive the arrays of `ClusterTotals` from that."""

    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        """Measure the squared distance from each row to `centers[label]`."""

    def capped_distances(self, block: Block, others: Array, caps: Array) -> Array:
        """Measure the (n_others, n_rows) squared distances, each cut down to its row's cap."""

    def reduced_distances_to(
        self, block: Block, distance: ReducedDistance, others: Array, same_bits: bool = False
    ) -> Callable[[Any], Array]:
        """Make a function from a slice or an array of rows to their (n_rows, n_others) reduced distances.

        If `same_bits` is true they have the portable body's bits. Otherwise they may differ from those by rounding.
        """

    def label_sums(self, block: Block, distance: ReducedDistance, rooted: bool, points: Array, groups: Groups) -> Array:
        """Sum each point's weighted reduced distances, or their roots if `rooted`, to the rows of each group."""

    def self_label_sums(self, block: Block, distance: ReducedDistance, rooted: bool, groups: Groups) -> Array | None:
        """Do as `label_sums` does for all the block's own points, or return None if that has no quicker way."""

    def top_k(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: Array, k: int
    ) -> tuple[Array, Array]:
        """Find the reduced distances and the numbers of each point's k nearest rows, ordered by both."""

    def self_top_k(self, block: Block, distance: ReducedDistance, algorithm: str, k: int) -> tuple[Array, Array] | None:
        """Do as `top_k` does for all the block's own points, or return None if that has no quicker way."""

    def top_k_outside(
        self, block: Block, distance: ReducedDistance, groups: tuple[Array, Array], points: Array, limits: Array, k: int
    ) -> tuple[Array, Array] | None:
        """Do as `top_k` does among the rows within each point's limit, or return None if that has no quick way.

        The `groups` are those of the rows and of the points. A point passes over its own group and over group -1.
        Places that stay empty hold a number past the last row. The groups, limits and results lie on the host.
        """

    def within(
        self,
        block: Block,
        distance: ReducedDistance,
        algorithm: str,
        points: Array,
        radius: float,
        reserve: Callable[[int], None],
    ) -> Sequence[Array]:
        """List the (point, reduced distance, row) triples within `radius`, after telling `reserve` their number."""

    def count_within(
        self, block: Block, distance: ReducedDistance, algorithm: str, points: Array, radius: float
    ) -> Array:
        """Count the rows that `within` would list for each point, without keeping them."""

    def posteriors(self, block: Block, components: Components, dtype: Any) -> Responsibilities:
        """Make a function that yields the responsibilities and log densities of a slice of rows, a chunk at a time."""

    def memberships(self, block: Block, labels: Array, n_components: int, dtype: Any) -> Responsibilities:
        """Do as `posteriors` does, for rows that each belong wholly to one component."""

    def moments(self, block: Block, chunks: Chunks, anchors: Array, full: bool) -> Sequence[Array]:
        """Sum the fields of `Moments` about `anchors`, over chunks of responsibilities."""

    def joint_moments(self, block: Block, layout: Stacking, components: Components, anchors: Array) -> Moments:
        """Stack the `moments` of each stacked mixture's `posteriors`, with one log-likelihood for each mixture."""

    def update_components(
        self, anchors: Block, layout: Stacking, moments: Moments, rule: CovarianceRule, may_round: bool
    ) -> tuple[Components, Array]:
        """Do the M-step for stacked moments about the rows of `anchors`, without waiting for the device.

        The second result has five columns for each component: its mixture's mean log-likelihood, and then 1 or 0 for
        whether it is dead, is blurred, is singular, and needs float64. The last is unspecified unless `may_round`.
        """

    def total_moments(self, block: Block, anchor: Array) -> Moments:
        """Sum the full moments of all the rows about one anchor. Tiles may be summed in the anchor's dtype."""

    def map_columns(self, block: Block, formula: ColumnMap) -> Array:
        """Apply an affine map to each column in float64, and store the result in the block's dtype and order."""

    def best_cuts(
        self, block: Block, order: Array, cuttable: Array, classes: Array, weights: Array, totals: Array
    ) -> tuple[Array, Array]:
        """Find each sorted column's purest cut: its purity (-1 if there is no cut), and the last position below it.

        A side's purity is the sum of its classes' squared weights, over its weight. `totals` are the classes' weights.
        """
