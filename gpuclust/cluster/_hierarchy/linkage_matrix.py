"""Checking a tree in SciPy's format that came from a file, or that a user may have edited."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._base.fields import Field, Sizes, require


def check_merges(linkage: Any, n_leaves: int) -> Array:
    """Check that each merge joins two earlier nodes and that each node is merged once. Compiled code relies on both."""
    linkage = np.ascontiguousarray(linkage, np.float64)
    if linkage.shape != (n_leaves - 1, 4):
        raise ValueError(f"linkage_ must have the shape {(n_leaves - 1, 4)}, but has {linkage.shape}.")
    children = linkage[:, :2]
    if ((children >= 0) & (children < np.arange(n_leaves, 2 * n_leaves - 1)[:, None])).all():
        nodes = children.astype(np.intp)
        if (nodes == children).all() and np.bincount(nodes.ravel(), minlength=nodes.size).all():
            return linkage
    raise ValueError("linkage_ is not a tree: each merge must join two earlier nodes, and each node must merge once.")


@dataclass(frozen=True)
class LinkageMatrix(Field):
    """A saved tree, whose number of leaves is the size of `dimension`."""

    dimension: str

    def prepare(self, value: Any) -> Array:
        return to_host(value).astype(np.float64, copy=False)

    def check(self, value: Any, sizes: Sizes) -> None:
        require(isinstance(value, np.ndarray) and value.dtype == np.float64, "must be an array of float64")
        n_leaves = sizes[self.dimension]
        try:
            check_merges(value, n_leaves)
        except ValueError as error:
            raise ValueError(str(error).removeprefix("linkage_ ").removesuffix(".")) from None
        require((value[:, 2] >= 0).all(), "must have non-negative heights")
        counts = np.concatenate([np.ones(n_leaves), np.clip(value[:, 3], 0, n_leaves)])
        require((counts[value[:, :2].astype(np.intp)].sum(axis=1) == value[:, 3]).all(), "must count each merge's rows")
