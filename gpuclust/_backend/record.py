"""This module defines the record of what one public call has run on."""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass
class CallRecord:
    """The router notes its choices in this record, and `kernels_` reports them."""

    n_rows: int = 0
    """This is the number of rows in the largest data set that the call has opened."""
    fused: bool = False
    """This says whether the router has chosen a fused kernel."""
    spent: dict[Hashable, float] = field(default_factory=dict)
    """Each kind of work has taken this many seconds of the call on portable code."""

    @property
    def kernels(self) -> str:
        return "fused" if self.fused else "portable"
