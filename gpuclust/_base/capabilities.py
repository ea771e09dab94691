"""This module lets an estimator or function declare what it runs on. Its refusals, tests and docs follow from that."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from gpuclust._backend.arrays import is_lazy
from gpuclust._backend.backend import Backend
from gpuclust._data.stores import is_on_disk, is_too_large

Declarer = TypeVar("Declarer")


class Capabilities(NamedTuple):
    """Everything runs on NumPy and CuPy arrays. These fields say what else an estimator or function can do."""

    streams: bool = False
    """This says whether it can be fitted to streamed data and to Dask arrays."""
    note: str = ""
    """This remark appears in the table in docs/scale.md."""
    downloads: str = ""
    """This says when a call on a GPU copies the rows, or all their distances, to the host. It is in that table too."""


def supports(*, streams: bool, note: str = "", downloads: str = "") -> Callable[[Declarer], Declarer]:
    """Declare the capabilities of a public class or function, as a decorator."""

    def declare(target: Any) -> Any:
        target._capabilities = Capabilities(streams, note, downloads)
        return target

    return declare


def check_holdable(X: Any, backend: Backend, who: str) -> None:
    """Refuse a Dask array, or a file too large to hold in memory. The message says that `who` needs all the rows."""
    if is_lazy(X):
        raise ValueError(
            f"{who} needs all the rows at once, so it does not take a Dask array. Pass X.compute(), or a sample."
        )
    if is_on_disk(X) and is_too_large(X, backend):
        raise ValueError(
            f"{who} needs all the rows at once, and X is too large for the memory budget. Pass a sample, or raise the "
            "budget with use_backend(memory=...)."
        )
