"""This module specifies the steps of k-means. `fits.py` defines the values that they take and return.

A step that takes `fits` works on those fits of the layout alone. Each docstring begins with the operations to request.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.fits import Blend, Fits, Members, Step, Totals, Trials


class Steps(Protocol):
    """One implementation of all the steps. `portable/kmeans_steps.py` gives the answers that the others must."""

    def label(self, block: Block, layout: Fits, fits: Sequence[int], centers: Array) -> Array:
        """For "nearest_centers": give each row its nearest centre in each of `fits`, and -1 in the others."""

    def reassign(
        self,
        block: Block,
        layout: Fits,
        fits: Sequence[int],
        centers: Array,
        members: Members,
        reassigners: dict[int, Any],
    ) -> tuple[Members, Totals]:
        """For "nearest_centers" and "tally_moves": move each row to its nearest centre, and total all the fits.

        The arrays of `members` may be overwritten. Bounds may be kept in `reassigners` for the next call.
        """

    def relabel(
        self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, members: Members
    ) -> tuple[Members, Totals]:
        """For "tally_moves": do as `reassign` does, with `labels` that are given."""

    def step(self, centers: Block, totals: Totals, spherical: bool, stretch: float) -> Step:
        """For "move_centers": work out the update step. A stretched one goes `stretch` times as far."""

    def directions(self, centers: Block, means: Array) -> Array:
        """For "move_centers": scale `means` to unit length.

        A centre stays where it is if its rows cancel out, or if only rounding would move it.
        """

    def merge(self, means: Block, first: Totals, second: Totals, memory: float) -> Totals:
        """For "move_centers": total two sets of rows together, with the first's weights multiplied by `memory`."""

    def recombine(self, means: Block, first: Array, second: Array, rows: list[int], blends: Sequence[Blend]) -> Array:
        """For "move_centers": take `rows` from `first`, `second` and the `blends` of the means, laid end to end."""

    def cut_directions(
        self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, totals: Totals, frequency: float
    ) -> Array:
        """For "bisect": sum each cluster's offsets from its mean, weighted to favour its far rows.

        The weights include a hash of the row's number times `frequency`, so that symmetry cannot cancel the offsets.
        """

    def first_halves(self, means: Block, totals: Totals, across: Array) -> Array:
        """For "bisect": put points 2 j and 2 j + 1 on either side of the mean of cluster j, along `across`."""

    def nearer_halves(self, block: Block, layout: Fits, fits: Sequence[int], labels: Array, halves: Array) -> Array:
        """For "bisect": label each row of cluster j with the nearer of the points 2 j and 2 j + 1."""

    def split_gains(self, means: Block, sides: Totals) -> tuple[Array, Array]:
        """For "bisect": return the halves' means, and a table of each split's gain and squared width.

        A cluster that did not split has its own mean for both halves, and zeros in the table.
        """

    def merge_costs(self, means: Block, layout: Fits, fits: Sequence[int], weights: Array) -> Array:
        """For "merge_costs": find each cluster's cheapest merge with a near one of its fit (Ward, 1963).

        The three rows hold the rise in inertia, the other cluster's number in the fit, and `weights`.
        """

    def seed(self, pool: Block, trials: Trials, chosen: Array, uniforms: Array, center: int) -> Trials:
        """For "seed": put the best of the trials in `chosen[center]`, and draw new ones by `uniforms[center]`.

        The first centre has a single trial. Nothing is drawn after the last, or once every row lies on a centre.
        Two rows that serve only each other tie exactly, so the first that is best up to rounding is chosen.
        """
