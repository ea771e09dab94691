"""Brute-force answers in float64, and data that is hard for density methods."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from tests.conftest import ROUTES


def by_first_appearance(labels):
    """Renumber the clusters, so that equal partitions have equal labels. Noise stays -1."""
    numbers = {-1: -1}
    return np.array([numbers.setdefault(label, len(numbers) - 1) for label in np.asarray(labels).tolist()])


def assert_same_partition(labels, expected):
    assert_array_equal(by_first_appearance(labels), by_first_appearance(expected))


def dbscan(D, eps, min_samples, weights=1):
    """Return the labels and the core rows."""
    cores = np.flatnonzero((((eps >= D) * weights).sum(axis=1) >= min_samples) & (weights > 0))
    if not len(cores):
        return np.full(len(D), -1), cores
    of_cores = connected_components(D[np.ix_(cores, cores)] <= eps)[1]
    return np.where(D[:, cores].min(axis=1) <= eps, of_cores[D[:, cores].argmin(axis=1)], -1), cores


def reachabilities(D, min_samples, alpha=1):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    return np.maximum(D / alpha, np.maximum.outer(cores, cores))


def spanning_edges(D, min_samples, alpha=1):
    """Return the ends and weights of the one tree whose edges are ordered by weight, by length and by their rows."""
    low, high = np.triu_indices(len(D), 1)
    weights = reachabilities(D, min_samples, alpha)[low, high]
    order, ranks = np.lexsort((high, low, D[low, high], weights)), np.zeros(D.shape)
    ranks[low[order], high[order]] = np.arange(1, len(order) + 1)
    edges = order[np.sort(minimum_spanning_tree(ranks).data).astype(int) - 1]
    return np.c_[low[edges], high[edges]], weights[edges]


def hdbscan(D, min_cluster_size, min_samples):
    """Follow the paper's definition: remove all the edges of each weight in turn. Return the labels and GLOSH."""
    R, exits, peaks = reachabilities(D, min_samples), np.zeros(len(D)), np.zeros(len(D))

    def best_within(rows, birth):
        left, stability, parts = rows, 0.0, [rows]
        while len(parts) == 1:
            left = parts[0]
            own = R[np.ix_(left, left)]
            about = minimum_spanning_tree(own + 1).data.max() - 1
            exits[left] = height = own.flat[np.abs(own - about).argmin()]
            groups = connected_components(own < height)[1]
            parts = [left[groups == group] for group in np.flatnonzero(np.bincount(groups) >= min_cluster_size)]
            n_leaving = len(left) - (len(parts[0]) if len(parts) == 1 else 0)
            stability += n_leaving * (1 / height - 1 / birth)
        below = [best_within(part, height) for part in parts]
        peaks[np.setdiff1d(rows, np.concatenate([[], *parts]))] = exits[rows].min()
        total = sum(value for value, _ in below)
        if birth < np.inf and stability >= total:
            return stability, [rows]
        return total, [cluster for _, chosen in below for cluster in chosen]

    labels = np.full(len(D), -1)
    for label, rows in enumerate(best_within(np.arange(len(D)), np.inf)[1]):
        labels[rows] = label
    return labels, 1 - peaks / exits


def clumps(rng, n_rows, n_features, n_clumps=4):
    """Clumps of different spreads, among some scattered rows."""
    centers, members = rng.normal(size=(n_clumps, n_features)) * 8, rng.integers(n_clumps, size=n_rows)
    spreads = np.where(rng.random(n_rows) < 0.1, 5, rng.uniform(0.5, 1.5, n_clumps)[members])
    return centers[members] + rng.normal(size=(n_rows, n_features)) * spreads[:, None]


def hard_rows(rng, kind, n_rows, n_features):
    X = clumps(rng, n_rows, n_features)
    return {
        "plain": X,
        "ties": X.round(),
        "copies": X[np.minimum(rng.integers(n_rows // 2, size=n_rows), n_rows // 4)],
        "offset": X + 1e9,
    }[kind]


KINDS = ["plain", "ties", "copies", "offset"]


def on_routes(cases, n_everywhere):
    """Pair each case with the NumPy routes, and a few that are spread among them with the slower routes too."""
    step = len(cases) // n_everywhere + 1
    return [
        pytest.param(route, *case, id="-".join(map(str, (route, *case))))
        for at, case in enumerate(cases)
        for route in (ROUTES[:2] if at % step else ROUTES)
    ]


_METRICS = [
    "precomputed",
    "manhattan",
    "chebyshev",
    "minkowski",
    "haversine",
    "sqeuclidean",
    "cosine",
    "hamming",
    "gower",
]
METRIC_CASES = on_routes([(metric,) for metric in _METRICS], 3)


def rows_for(rng, metric, n_rows):
    """Return rows that suit the metric, and the parameters that name it."""
    X = clumps(rng, n_rows, 2 if metric == "haversine" else 5)
    X = {"haversine": X / 40, "hamming": (X / 4).round(), "gower": np.where(rng.random(X.shape) < 0.03, np.nan, X)}.get(
        metric, X
    )
    return X, {"metric": metric, "metric_params": {"p": 3}}
