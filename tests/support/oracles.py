"""Obvious float64 code that the library must agree with, and data to try it on."""

import numpy as np
from scipy.special import softmax


def squared_distances(X, Y):
    Y = np.asarray(Y, np.float64)
    return np.array([((row - Y) ** 2).sum(axis=1) for row in np.asarray(X, np.float64)])


def nearest(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def distances(X, Y, metric, p=None):
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    if metric == "cosine":
        with np.errstate(invalid="ignore"):  # A row of zeros is at distance 1 from everything.
            return np.nan_to_num(squared_distances(unit(X), unit(Y)) / 2, nan=1.0)
    measure = {
        "euclidean": lambda gaps: np.sqrt((gaps**2).sum(axis=1)),
        "sqeuclidean": lambda gaps: (gaps**2).sum(axis=1),
        "manhattan": lambda gaps: gaps.sum(axis=1),
        "chebyshev": lambda gaps: gaps.max(axis=1),
        "minkowski": lambda gaps: (gaps**p).sum(axis=1) ** (1 / p),
        "hamming": lambda gaps: (gaps != 0).mean(axis=1),
        "mismatch": lambda gaps: (gaps != 0).sum(axis=1) * 1.0,
    }[metric]
    return np.array([measure(np.abs(row - Y)) for row in X])


METRICS = ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "mismatch"]


def neighbors(all_distances, k):
    """Distances and rows, by (distance, row)."""
    rows = np.argsort(all_distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(all_distances, rows, axis=1), rows


def unit(X):
    X = np.asarray(X, np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def lloyd(X, centers, n_iter, weights=None, spherical=False):
    """Centres after `n_iter` textbook iterations. No cluster may become empty."""
    X, centers = (unit(X), unit(centers)) if spherical else (np.asarray(X, np.float64), centers)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(n_iter):
        labels = nearest(X, centers)
        centers = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(len(centers))])
        centers = unit(centers) if spherical else centers
    return centers


def log_joint(X, weights, means, covariances):
    """(n, k), for (k, d, d) covariances."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        centred = np.asarray(X, np.float64) - mean
        squares = (centred * np.linalg.solve(covariance, centred.T).T).sum(axis=1)
        columns.append(np.log(weight) - (squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
    return np.stack(columns, axis=1)


def em_step(X, row_weights, weights, means, covariances, kind, ridge):
    """The next weights, means and (k, d, d) covariances."""
    X, identity = np.asarray(X, np.float64), np.eye(X.shape[1])
    shares = softmax(log_joint(X, weights, means, covariances), axis=1).T * row_weights
    weights = shares.sum(axis=1) / shares.sum()
    covariances = np.array([np.cov(X.T, aweights=own, bias=True) + ridge * identity for own in shares])
    constrained = {
        "full": covariances,
        "tied": np.array([np.average(covariances, 0, weights)] * len(weights)),
        "diag": covariances * identity,
        "spherical": np.array([np.trace(each) / len(identity) * identity for each in covariances]),
    }
    return weights, np.array([np.average(X, 0, own) for own in shares]), constrained[kind]


def silhouettes(between, labels):
    """From all the distances."""
    widths = np.zeros(len(labels))
    for row, own in enumerate(labels):
        if (mates := labels == own).sum() > 1:
            a = between[row, mates].sum() / (mates.sum() - 1)
            b = min(between[row, labels == other].mean() for other in set(labels) - {own})
            widths[row] = (b - a) / max(a, b)
    return widths


def same_partition(a, b):
    pairs = set(zip(np.asarray(a).tolist(), np.asarray(b).tolist(), strict=True))
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def blobs(rng, centers, size, sd=1.0, dtype=np.float64):
    """`size` rows around each centre, and their labels."""
    centers = np.asarray(centers, np.float64)
    labels = np.repeat(np.arange(len(centers)), size)
    return (centers[labels] + sd * rng.normal(size=(len(labels), centers.shape[1]))).astype(dtype), labels


def mixture(rng, n_rows, n_features, dtype=np.float32):
    centers = 1.5 * rng.normal(size=(12, n_features))
    return (centers[rng.integers(12, size=n_rows)] + rng.normal(size=(n_rows, n_features))).astype(dtype)


def _far_apart(rng, shape):
    return rng.normal(size=shape) + 1e5 * rng.choice([-1, 1], (shape[0], 1))


def _half_steps(rng, shape):
    """Every coordinate lies just short of half an int8 step, in the same direction: the worst case for rounding."""
    points = (rng.integers(0, 4, shape) + 0.499) * rng.choice([-1, 1], (shape[0], 1))
    points[:, 0] = 127 * np.sign(points[:, 0])
    return points


ADVERSARIES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e6,
    "far apart": _far_apart,
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "decimal ties": lambda rng, shape: rng.integers(0, 4, shape) / 10,
    "near ties": lambda rng, shape: rng.integers(0, 2, shape) + 1e-7 * rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "rows of every size": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, (shape[0], 1)),
    "columns of every size": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape[1]),
    "one direction": lambda rng, shape: rng.normal(size=(shape[0], 1)) * np.full(shape, 1 + 2.0**-12),
    "half steps": _half_steps,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-39,
    "huge": lambda rng, shape: rng.uniform(-3e38, 3e38, shape),
}
