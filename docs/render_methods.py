"""Draw the guide's picture of five methods on five kinds of data: `python docs/render_methods.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import make_blobs, make_moons

from gpuclust import HDBSCAN, AgglomerativeClustering, GaussianMixture, KMeans, KMedoids

NOISE_COLOUR = "#c8c8c8"
COLOURS = np.array(["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", NOISE_COLOUR])
METHODS = {
    "KMeans": lambda k: KMeans(k, random_state=0),
    "KMedoids": lambda k: KMedoids(k, random_state=0),
    "Ward": AgglomerativeClustering,
    "GaussianMixture": lambda k: GaussianMixture(k, random_state=0),
    "HDBSCAN": lambda k: HDBSCAN(min_cluster_size=30, min_samples=8),
}


def data_sets() -> dict[str, tuple[np.ndarray, int]]:
    """Make each kind of data, with its number of groups."""
    rng, corners = np.random.default_rng(0), [[0, 0], [6, 0], [3, 5]]
    stripes = make_blobs(600, centers=[[0, 0], [0, 7], [0, 14]], random_state=0)[0] @ [[7, 3], [0, 1]]
    tight = make_blobs(450, centers=corners, cluster_std=0.4, random_state=0)[0]
    return {
        "Round,\noverlapping": (make_blobs(600, centers=corners, cluster_std=1.9, random_state=0)[0], 3),
        "Long": (stripes, 3),
        "Unequal": (make_blobs([500, 60, 60], centers=corners, cluster_std=[1.6, 0.4, 0.4], random_state=0)[0], 3),
        "Curved": (make_moons(600, noise=0.06, random_state=0)[0], 2),
        "Among\nnoise": (np.r_[tight, rng.uniform(-5, 11, (150, 2))], 3),
    }


def draw(path: Path) -> None:
    sets = data_sets()
    figure, axes = plt.subplots(len(sets), len(METHODS), figsize=(9, 7), layout="constrained")
    for row, (kind, (X, k)) in zip(axes, sets.items(), strict=True):
        for ax, make in zip(row, METHODS.values(), strict=True):
            labels = make(k).fit_predict(X)
            # Groups are coloured from the bottom up, so that one group has one colour along a row.
            heights = [(X[labels == label] @ [0.3, 1]).mean() for label in range(labels.max() + 1)]
            ranks = np.argsort(np.argsort(heights))
            ax.scatter(*X.T, s=4, c=COLOURS[np.append(ranks, -1)[labels]], linewidths=0)
            ax.set(xticks=[], yticks=[])
            plt.setp(ax.spines.values(), color=NOISE_COLOUR)
        row[0].set_ylabel(kind)
    for ax, name in zip(axes[0], METHODS, strict=True):
        ax.set_title(name, fontsize=11)
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(64).save(path)  # A palette makes the file a quarter of the size.


if __name__ == "__main__":
    draw(Path(__file__).with_name("methods.png"))
