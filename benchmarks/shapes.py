"""Generated data for choosing k: noise with no clusters, and clusters of awkward shapes."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.stats import special_ortho_group

Shape = tuple[int, int]


def _correlated(rng: Generator, shape: Shape) -> np.ndarray:
    """Draw one lump with dependent columns: Gaussian, log-normal, t or counts, or mixed uniform or skewed sources."""
    n_rows, d = shape
    mixing = rng.normal(size=(d, d)) + rng.uniform(0, 1.5)
    mixing /= np.linalg.norm(mixing, axis=0)
    normal = rng.normal(size=shape) @ mixing
    makers = [
        lambda: normal,
        lambda: np.exp(normal),
        lambda: normal / np.sqrt(rng.chisquare(4, (n_rows, 1))),
        lambda: rng.poisson(3 * np.exp(normal / 2)),
        lambda: rng.random(shape) @ mixing,
        lambda: rng.exponential(size=shape) @ mixing,
    ]
    return makers[rng.integers(len(makers))]()


NOISE: dict[str, Callable[[Generator, Shape], np.ndarray]] = {
    "uniform": lambda rng, shape: rng.random(shape),
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "t": lambda rng, shape: rng.standard_t(rng.choice([2, 3, 5]), shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(0, rng.uniform(0.5, 1.5), shape),
    "Poisson": lambda rng, shape: rng.poisson(np.exp(rng.uniform(-2, 2.5)), shape),
    "binary": lambda rng, shape: rng.random(shape) < rng.choice([0.1, 0.3, 0.5]),
    "correlated": _correlated,
}


def noise(kind: str, rng: Generator) -> np.ndarray:
    """Draw 200 to 20,000 rows of 1 to 50 columns, both evenly on a log scale."""
    shape = int(200 * 100 ** rng.random()), int(51 ** rng.random())
    return NOISE[kind](rng, shape).astype(float)


def _centers(rng: Generator, radii: np.ndarray, d: int, apart: float) -> np.ndarray:
    """Pack centres closely, with each pair at least `apart` times the sum of their radii from each other."""
    centers, side = [np.zeros(d)], radii.min()
    while len(centers) < len(radii):
        trial, side = rng.uniform(-side, side, d), side * 1.01
        if (np.linalg.norm(centers - trial, axis=1) > apart * (radii[: len(centers)] + radii[len(centers)])).all():
            centers.append(trial)
    return np.array(centers)


def _blobs(rng: Generator, radii: np.ndarray, d: int, apart: float, most_rows: int) -> list[np.ndarray]:
    centers = _centers(rng, radii, d, apart)
    return [
        center + radius * rng.normal(size=(rng.integers(100, most_rows), d))
        for center, radius in zip(centers, radii, strict=True)
    ]


def _varying_density(rng: Generator, d: int) -> list[np.ndarray]:
    return _blobs(rng, 6 ** rng.random(rng.integers(3, 8)), d, 2.8, 700)


def _touching(rng: Generator, d: int) -> list[np.ndarray]:
    return _blobs(rng, np.ones(rng.integers(2, 10)), d, 2.1, 400)


def _ellipses(rng: Generator, d: int) -> list[np.ndarray]:
    axes = [special_ortho_group.rvs(d, random_state=rng) * 0.2 ** np.linspace(0, 1, d)[:, None] for _ in range(6)]
    centers = _centers(rng, np.ones(rng.integers(2, 7)), d, 1.9)
    return [center + rng.normal(size=(rng.integers(150, 500), d)) @ axes[at] for at, center in enumerate(centers)]


def _lines(rng: Generator, d: int) -> list[np.ndarray]:
    n_rows, wave = rng.integers(200, 500), rng.choice([0, 1.0])
    along = rng.uniform(0, 12, (rng.integers(2, 6), n_rows))
    return [_in_space(rng, np.c_[x, 1.4 * at + wave * np.sin(x)], d, 0.12) for at, x in enumerate(along)]


def _nested(rng: Generator, d: int) -> list[np.ndarray]:
    turns = [rng.uniform(0, 2 * np.pi, 150 + 300 * at) for at in range(rng.integers(2, 5))]
    return [_in_space(rng, at * np.c_[np.cos(turn), np.sin(turn)], d, 0.11) for at, turn in enumerate(turns)]


def _arcs_and_blobs(rng: Generator, d: int) -> list[np.ndarray]:
    first, second = rng.uniform(0, np.pi, (2, rng.integers(200, 600)))
    arcs = [np.c_[np.cos(first), np.sin(first)], np.c_[1 - np.cos(second), 0.4 - np.sin(second)]]
    blobs = [rng.normal([3.2, at - 0.5], 0.13, (rng.integers(60, 300), 2)) for at in range(rng.integers(0, 4))]
    return [_in_space(rng, points, d, 0.07) for points in arcs + blobs]


def _in_space(rng: Generator, points: np.ndarray, d: int, blur: float) -> np.ndarray:
    return np.pad(points, ((0, 0), (0, d - 2))) + rng.normal(0, blur, (len(points), d))


SHAPES = {
    "varying density": _varying_density,
    "touching": _touching,
    "ellipses": _ellipses,
    "lines": _lines,
    "nested": _nested,
    "arcs and blobs": _arcs_and_blobs,
}


def shaped(kind: str, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw clusters in 2 to 10 columns and their labels. Half of the sets get up to 15% of noise, labelled -1."""
    d = int(rng.choice([2, 2, 3, 5, 10]))
    groups = SHAPES[kind](rng, d)
    X, y = np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))
    n_noisy = int(len(X) * max(0.0, rng.uniform(-0.15, 0.15)))
    X, y = np.r_[X, rng.uniform(X.min(axis=0), X.max(axis=0), (n_noisy, d))], np.r_[y, np.full(n_noisy, -1)]
    return X @ special_ortho_group.rvs(d, random_state=rng), y
