"""This module lets an estimator or function declare what it runs on. Its refusals, tests and docs follow from that."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from gpuclust._backend.arrays import is_lazy, is_sparse
from gpuclust._backend.backend import Backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._data.sparse_namespace import for_sparse_rows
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
    sparse: bool = False
    """This says whether it takes sparse matrices."""


def supports(
    *, streams: bool, sparse: bool = False, note: str = "", downloads: str = ""
) -> Callable[[Declarer], Declarer]:
    """Declare the capabilities of a public class or function, as a decorator."""

    def declare(target: Any) -> Any:
        target._capabilities = Capabilities(streams, note, downloads, sparse)
        return target

    return declare


def backend_for(requested: str | None, X: Any, kept: Any = None) -> Backend:
    """Resolve the backend of a call that takes sparse input, and prepare it for that if X is sparse."""
    backend = resolve_backend(requested, X, kept)
    return for_sparse_rows(backend) if is_sparse(X) else backend


def refuse_sparse(X: Any, who: str, remedy: str = "Reduce X to a few dense columns with TruncatedSVD") -> None:
    """Refuse a sparse matrix, with a message which says that `who` cannot take it."""
    if is_sparse(X):
        raise TypeError(f"{who} does not take sparse input. {remedy}, or pass X.toarray().")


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
