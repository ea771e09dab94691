"""This module defines the values that the steps of k-means pass around, for any number of fits at once.

The clusters of all the fits are *stacked* along one axis. Labels have a row for each fit, and count from 0 in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend, spans
from gpuclust._data.block import Block

N_PARTNERS = 4
"""A cheap merge is with a near cluster, though not always with the nearest, so this many are considered."""


@dataclass(frozen=True)
class Fits:
    """This says where each fit's clusters lie in a stacked array, and which rows the fit sees."""

    backend: Backend
    sizes: tuple[int, ...]
    """Each fit has this many clusters."""
    rows_per_fit: int | None = None
    """If this is None, every fit sees all the rows. Otherwise the data is one block that holds several data sets of
    this size end to end, and the fits take the sets in turn, starting over after the last."""
    uploaded: dict[Any, Array] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Small arrays that describe the fits are kept here, so that they go to the device only once."""

    @property
    def fits(self) -> range:
        return range(len(self.sizes))

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def stack(self, parts: Sequence[Array]) -> Array:
        """Join one array for each fit into a stacked array."""
        return parts[0] if len(parts) == 1 else self.backend.xp.concat(parts)

    def blocks(self, block: Block) -> list[Block]:
        """List the rows of `block` that each fit sees."""
        sets = [block] if self.rows_per_fit is None else block.derived(_Parts(self.rows_per_fit))
        return [sets[fit % len(sets)] for fit in self.fits]


@dataclass(frozen=True)
class _Parts:
    """Cuts a block into equal parts. As a key of `Block.derived`, it lets the parts keep what is derived from them."""

    n_rows: int

    def __call__(self, block: Block) -> list[Block]:
        return [block.subset(span, span.start) for span in spans(block.n_rows, self.n_rows)]


class Totals(NamedTuple):
    """These stacked arrays are the fields of `ClusterTotals`."""

    weights: Array
    means: Array
    scatters: Array
    stale: Array


class Members(NamedTuple):
    """These are a block's labels, and the sums and ledger of `tally_moves` about `anchors` for all the moves so far.

    All but the anchors are None until rows have joined. A fit that has had no turn has the label -1 throughout.
    """

    anchors: Array
    labels: Array | None = None
    sums: Array | None = None
    ledger: Array | None = None


class Step(NamedTuple):
    """This is the update step of Lloyd's iteration from some stacked centres."""

    means: Array
    """A plain step puts the centres here. An empty cluster's centre stays where it is."""
    stretched: Array
    """A stretched step puts them here."""
    figures: Array
    """The five rows hold each cluster's inertia about its centre, its scatter, its squared move to `means`, and
    whether it is empty and whether it is stale."""


class Blend(NamedTuple):
    """This is the point that lies the `share` of the way from one cluster's mean to another's."""

    start: int
    toward: int
    share: float


class Trials(NamedTuple):
    """These rows are on trial as the next centre of greedy k-means++."""

    rows: Array
    outcomes: Array
    """For each of them, this holds every row's squared distance to the nearest centre if it were chosen."""
