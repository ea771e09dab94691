"""Generated data for choosing k: noise with no clusters, and clusters of awkward shapes."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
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


def _unequal_sizes(rng: Generator, d: int) -> list[np.ndarray]:
    sizes = (40 * 30 ** rng.random(rng.integers(3, 7))).astype(int)
    radii = (sizes / 40) ** rng.uniform(0, 0.5)
    centers = _centers(rng, radii, d, 2.6)
    return [centers[at] + radii[at] * rng.normal(size=(size, d)) for at, size in enumerate(sizes)]


def _many_small(rng: Generator, d: int) -> list[np.ndarray]:
    radii = 2 ** rng.random(rng.integers(12, 40))
    centers = _centers(rng, radii, d, 2.7)
    return [centers[at] + radius * rng.normal(size=(rng.integers(15, 50), d)) for at, radius in enumerate(radii)]


def _few_rows(rng: Generator, d: int) -> list[np.ndarray]:
    """Draw another kind of set, and keep 25 to 80 rows of each group, or twice as many of a curve."""
    kind = rng.choice(["touching", "ellipses", "varying density", "arcs and blobs", "slanted"])
    n_rows = rng.integers(25, 80) * (2 if kind == "arcs and blobs" else 1)
    return [group[:n_rows] for group in SHAPES[kind](rng, d)[:5]]


def _slanted(rng: Generator, d: int) -> list[np.ndarray]:
    """Draw long Gaussians that lie side by side, four to six of their widths apart."""
    places = np.cumsum(rng.uniform(4, 6, rng.integers(2, 6)))
    spreads = np.r_[1, rng.uniform(3, 8), np.ones(d - 2)]
    return [
        rng.normal(np.r_[place, rng.normal(0, 3), np.zeros(d - 2)], spreads, (rng.integers(100, 500), d))
        for place in places
    ]


def _crossing(rng: Generator, d: int) -> list[np.ndarray]:
    """Draw thin Gaussians at different angles, which cross or meet."""
    count, reach = rng.integers(2, 6), rng.choice([0.3, 1.5])
    angles = np.pi * (np.arange(count) + rng.uniform(-0.2, 0.2, count)) / count
    sticks = [np.outer(rng.normal(size=rng.integers(150, 400)), [np.cos(angle), np.sin(angle)]) for angle in angles]
    return [_in_space(rng, stick + rng.uniform(-reach, reach, 2), d, rng.uniform(0.03, 0.1)) for stick in sticks]


def _tiles(rng: Generator, d: int) -> list[np.ndarray]:
    """Cut a square into evenly filled rectangles of unequal densities, with narrow gaps between them."""
    boxes, gap = [np.array([[0.0, 0], [1, 1]])], rng.uniform(0.02, 0.04)
    for _ in range(rng.integers(1, 6)):
        first, axis = boxes.pop(0), rng.integers(2)
        second = first.copy()
        first[1, axis] = second[0, axis] = first[0, axis] + rng.uniform(0.35, 0.65) * np.ptp(first[:, axis])
        boxes += [first, second]
    gap = min(gap, np.ptp(boxes, axis=1).min() / 3)  # The thinnest rectangle must keep some width.
    sizes = [int(np.ptp(box, axis=0).prod() * 1500 * 4 ** rng.random()) for box in boxes]
    tiles = [rng.uniform(low + gap, high - gap, (size, 2)) for (low, high), size in zip(boxes, sizes, strict=True)]
    return [_in_space(rng, tile, d, 0.003) for tile in tiles]


def _spirals(rng: Generator, d: int) -> list[np.ndarray]:
    """Draw the arms of a spiral, or of a helix if there is room."""
    count, arms = rng.integers(2, 5), []
    for at in range(count):
        along = rng.uniform(0.25, 1, rng.integers(300, 600))
        turns = 2 * np.pi * (3 * along + at) / count
        arm = along[:, None] * np.c_[np.cos(turns), np.sin(turns)]
        arms.append(_in_space(rng, np.c_[arm, along][:, :d], d, 0.025))
    return arms


def _figure(rng: Generator) -> np.ndarray:
    """Draw a disc, a blob, a ring, an arc or a zigzag, of any size and at any angle."""
    n_rows, width = rng.integers(100, 600), rng.uniform(0.03, 0.1)
    along = rng.random(n_rows)
    circle = np.c_[np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)]
    figures = [
        0.6 * circle * np.sqrt(rng.random((n_rows, 1))),
        rng.normal(0, [0.25, rng.uniform(0.1, 0.25)], (n_rows, 2)),
        circle,
        np.c_[np.cos(np.pi * along), np.sin(np.pi * along)] * [1, rng.uniform(0.5, 2)],
        np.c_[3 * along - 1.5, np.abs(3 * along % 2 - 1)],
    ]
    points = figures[rng.integers(len(figures))] + rng.normal(0, width, (n_rows, 2))
    return rng.uniform(0.6, 1.5) * points @ special_ortho_group.rvs(2, random_state=rng)


def _assorted(rng: Generator, d: int, touching: float = 0.0) -> list[np.ndarray]:
    """Pack figures as closely as they will go, with this share of a new one's rows allowed near the others."""
    groups = [_figure(rng)]
    for _ in range(rng.integers(1, 7)):
        figure, others, side = _figure(rng), KDTree(np.concatenate(groups)), 0.5
        while np.mean(others.query(placed := figure + rng.uniform(-side, side, 2))[0] < 0.2) > touching:
            side *= 1.02
        groups.append(placed)
    return [_in_space(rng, group, d, 0.02) for group in groups]


def _necks(rng: Generator, d: int) -> list[np.ndarray]:
    """Draw a chain of evenly filled discs, each of which touches the next."""
    radii, heading, center, discs = rng.uniform(0.6, 1.4, rng.integers(2, 6)), 0.0, np.zeros(2), []
    density = rng.uniform(60, 250)
    for before, radius in pairwise([0, *radii]):
        heading += rng.uniform(-1, 1)
        center = center + (before + radius) * np.array([np.cos(heading), np.sin(heading)])
        turns, squares = rng.random((2, int(density * radius**2) + 30))
        disc = radius * np.sqrt(squares)[:, None] * np.c_[np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]
        discs.append(_in_space(rng, center + disc, d, 0.03))
    return discs


def _in_space(rng: Generator, points: np.ndarray, d: int, blur: float) -> np.ndarray:
    return np.pad(points, ((0, 0), (0, d - points.shape[1]))) + rng.normal(0, blur, (len(points), d))


SHAPES: dict[str, Callable[[Generator, int], list[np.ndarray]]] = {
    "varying density": _varying_density,
    "touching": _touching,
    "ellipses": _ellipses,
    "lines": _lines,
    "nested": _nested,
    "arcs and blobs": _arcs_and_blobs,
    "unequal sizes": _unequal_sizes,
    "many small": _many_small,
    "few rows": _few_rows,
    "slanted": _slanted,
    "crossing": _crossing,
    "tiles": _tiles,
    "spirals": _spirals,
    "assorted": _assorted,
    "assorted, touching": partial(_assorted, touching=0.04),
    "necks": _necks,
}


def shaped(kind: str, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw clusters in 2 to 10 columns and their labels. Half of the sets get up to 15% of noise, labelled -1."""
    d = int(rng.choice([2, 2, 2, 2, 3, 3, 5, 10]))
    groups = SHAPES[kind](rng, d)
    X, y = np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))
    n_noisy = int(len(X) * max(0.0, rng.uniform(-0.15, 0.15)))
    X, y = np.r_[X, rng.uniform(X.min(axis=0), X.max(axis=0), (n_noisy, d))], np.r_[y, np.full(n_noisy, -1)]
    return X @ special_ortho_group.rvs(d, random_state=rng), y
