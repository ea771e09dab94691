"""This module defines the record of what one public call has run on."""

from dataclasses import dataclass


@dataclass
class CallRecord:
    """The router notes its choices in this record, and `kernels_` reports them."""

    n_rows: int = 0
    """This is the number of rows in the largest data set that the call has opened."""
    fused: bool = False
    """This says whether the router has chosen a fused kernel."""

    @property
    def kernels(self) -> str:
        return "fused" if self.fused else "portable"
