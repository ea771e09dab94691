"""This module joins neighbouring labellings, so that a sum of distances has fewer of them to add each row to.

The labellings of a sweep mostly agree, so several of them together split the rows into few more groups than one does.
The kernel sums over those groups, and each cluster's sum is then that of the groups that it is made of.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import ordered_map
from gpuclust._kernels.label_groups import Groups

_MOST_GROUPS = 512  # With this many groups in a joint labelling, the sums in use still fit in the cache.
_ROWS_PER_GROUP, _LEAST_LABELLINGS = 128, 8
_LABELLINGS_PER_TASK = 32


class Joined(NamedTuple):
    groups: Groups
    members: Any
    """This sparse matrix has a row for each of the original columns, with ones at the groups that it is made of."""

    def split(self, sums: Array) -> Array:
        """Turn sums over the groups into sums over the original columns."""
        return sums if self.members is None else (self.members @ sums.T).T


def join(groups: Groups) -> Joined:
    """Join the labellings, or leave them as they are if there are too few rows or labellings to gain."""
    from scipy.sparse import csr_array

    backend, (n_labellings, n_rows) = groups.backend, groups.columns.shape
    most = min(_MOST_GROUPS, n_rows // _ROWS_PER_GROUP)
    if n_labellings < _LEAST_LABELLINGS or most * n_labellings < 2 * groups.n_columns:
        return Joined(groups, None)
    tasks = np.array_split(groups.columns, -(-n_labellings // _LABELLINGS_PER_TASK))
    joints = [joint for some in ordered_map(lambda own: _join(own, most), tasks, backend.threads) for joint in some]
    firsts = np.cumsum([0, *(len(table) for _, table in joints)])
    columns = np.stack([codes + np.int32(first) for (codes, _), first in zip(joints, firsts, strict=False)])
    originals = np.concatenate([table.ravel() for _, table in joints])
    widths = np.concatenate([np.full(len(table), table.shape[1]) for _, table in joints])
    places = originals, np.arange(firsts[-1]).repeat(widths)
    members = csr_array((np.ones(len(originals)), places), shape=(groups.n_columns, firsts[-1]))
    return Joined(Groups(backend, columns, int(firsts[-1])), members)


def _join(labellings: Array, most: int) -> list[tuple[Array, Array]]:
    """Return each row's group in each joint labelling, with a table of each group's columns."""
    joints: list[tuple[Array, Array]] = []
    for columns in labellings:
        first, count = columns.min(), np.ptp(columns) + 1
        if joints and count <= most and len(joints[-1][1]) <= most:
            codes, table = joints[-1]
            pairs, used = codes * count + (columns - first), np.zeros(len(table) * count, bool)
            used[pairs] = True
            if len(found := np.flatnonzero(used)) <= most:
                numbers = np.cumsum(used, dtype=np.int32) - 1
                joints[-1] = numbers.take(pairs), np.column_stack([table[found // count], found % count + first])
                continue
        joints.append((columns - first, np.arange(first, first + count)[:, None]))
    return joints
