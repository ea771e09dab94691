"""The nearest-neighbour rule (Fix and Hodges, 1951; Cover and Hart, 1967).

Arrays here are (k, n_queries), nearest neighbour first, so that each step works on one contiguous row.
"""

from collections.abc import Iterator

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend


def inverse_distance_weights(backend: Backend, distances: Array) -> Array:
    """Weigh in proportion to 1 / distance, without overflow. Neighbours at distance 0 share all the weight."""
    xp, touching = backend.xp, distances == 0
    return xp.where(touching, 1.0, distances[:1, :] / xp.where(touching, 1.0, distances))


def class_shares(backend: Backend, labels: Array, weights: Array, n_classes: int) -> Array:
    """Compute each class's share of the weight, of shape (n_queries, n_classes)."""
    xp, classes = backend.xp, backend.arange(n_classes, labels.dtype)[:, None]
    votes = backend.full((n_classes, labels.shape[1]), 0.0)
    for rank in range(labels.shape[0]):
        votes += xp.astype(classes == labels[rank, :], xp.float64) * weights[rank, :]
    return (votes / xp.sum(votes, axis=0)).T


def running_winners(backend: Backend, labels: Array, weights: Array, n_classes: int) -> Iterator[Array]:
    """Yield the class with the most weight among the first 1, 2, ... k neighbours. A tie goes to the lowest class."""
    xp, winners, most = backend.xp, labels[0, :], backend.full(labels.shape[1], -1.0)
    for rank, tally in enumerate(_own_class_tallies(backend, labels, weights, n_classes)):
        ahead = (tally > most) | ((tally == most) & (labels[rank, :] < winners))
        winners, most = xp.where(ahead, labels[rank, :], winners), xp.maximum(tally, most)
        yield winners


def _own_class_tallies(backend: Backend, labels: Array, weights: Array, n_classes: int) -> Iterator[Array]:
    """Yield, for each neighbour, its class's weight so far. Tallies are kept by class or by neighbour, if fewer."""
    xp, k = backend.xp, labels.shape[0]
    slots = labels if k < n_classes else backend.arange(n_classes, labels.dtype)[:, None]
    tallies = backend.full((slots.shape[0], labels.shape[1]), 0.0)
    for rank in range(k):
        same = xp.astype(slots == labels[rank, :], xp.float64)
        tallies += same * weights[rank, :]
        yield tallies[rank, :] + 0.0 if k < n_classes else xp.max(same * tallies, axis=0)


def weighted_means(backend: Backend, targets: Array, weights: Array) -> Array:
    """Average targets of shape (k, n_queries, n_outputs) over the neighbours."""
    xp = backend.xp
    return xp.sum(targets * weights[:, :, None], axis=0) / xp.sum(weights, axis=0)[:, None]
