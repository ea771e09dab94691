"""The record of what one public call has run on."""

from dataclasses import dataclass


@dataclass
class CallRecord:
    """The router writes here, and `kernels_` reports it."""

    n_rows: int = 0
    """The number of rows of the largest data set that the call has opened."""
    fused: bool = False
    """Whether the router has chosen a fused kernel."""

    @property
    def kernels(self) -> str:
        return "fused" if self.fused else "portable"
