"""Data for the benchmarks."""

import gzip
import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Unavailable

WIDE = {"minilm": (30_522, 384), "gpt2": (50_257, 768), "fashion": (70_000, 784), "sift": (5000, 128)}
"""These are the shapes of the real wide sets."""
_TOKEN_EMBEDDINGS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"),
    "gpt2": ("distilbert/distilgpt2", "transformer.wte.weight"),
}


def mixture(n_rows: int, n_features: int, n_components: int, seed: int = 0) -> np.ndarray:
    """Overlapping unit clusters whose centres have sd 1.5, in at most 24 latent dimensions, plus noise."""
    rng, n_latent = np.random.default_rng(seed), min(n_features, 24)
    centers = rng.normal(size=(n_components, n_latent)) * 1.5
    points = centers[rng.integers(n_components, size=n_rows)] + rng.normal(size=(n_rows, n_latent))
    if n_features > n_latent:
        embedding = rng.normal(size=(n_latent, n_features)) / n_latent**0.5
        points = points @ embedding + rng.normal(size=(n_rows, n_features)) * 0.3
    return points.astype(np.float32)


def uniform(n_rows: int, n_features: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random((n_rows, n_features), np.float32)


def blobs(n_rows: int, n_features: int, n_components: int, seed: int = 0) -> np.ndarray:
    """Draw scikit-learn's unit blobs, which have full rank, with centres about 5 apart so that they overlap."""
    from sklearn.datasets import make_blobs

    side = 6 / n_features**0.5
    points, _ = make_blobs(n_rows, n_features, centers=n_components, center_box=(-side, side), random_state=seed)
    return points.astype(np.float32)


def heavy_tailed(n_rows: int, n_features: int, seed: int = 0) -> np.ndarray:
    """Correlated log-normal amounts, with one row in 10,000 a hundred times too large."""
    rng = np.random.default_rng(seed)
    points = np.exp(0.5 * mixture(n_rows, n_features, 20, seed))
    points[rng.random(n_rows) < 1e-4] *= 100
    return points


def separated(rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """2 to 40 unit clusters of 20 to 200 rows, at least 7 to 12 apart, in 2 to 100 dimensions; and their number."""
    k, d, apart = int(rng.integers(2, 41)), int(np.exp(rng.uniform(np.log(2), np.log(101)))), rng.uniform(7, 12)
    centers, side = [np.zeros(d)], apart
    while len(centers) < k:
        trial, side = rng.uniform(-side, side, d) / d**0.5, side * 1.01
        if np.linalg.norm(centers - trial, axis=1).min() > apart:
            centers.append(trial)
    rows = np.repeat(centers, np.exp(rng.uniform(np.log(20), np.log(200), k)).astype(int), axis=0)
    return rows + rng.normal(size=rows.shape), k


def public(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A labelled set from the folder that GPUCLUST_DATA names."""
    with np.load(_public_folder() / "labelled" / f"{name}.npz") as arrays:
        return arrays["X"], arrays["y"]


def fashion_mnist(split: str) -> tuple[np.ndarray, np.ndarray]:
    """The "train" or "t10k" images as float32, and their classes (Xiao, Rasul and Vollgraf, 2017)."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise Unavailable("install Debian's dataset-fashion-mnist, or set FASHION_MNIST to the folder of its files")

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8)[header:]

    return read("images-idx3", 16).reshape(-1, 784).astype(np.float32), read("labels-idx1", 8)


def fashion_patches(n_rows: int) -> np.ndarray:
    """Cut Fashion-MNIST's images into 4 x 4 squares, which makes many real rows of 16 columns."""
    images = fashion_mnist("train")[0].reshape(-1, 7, 4, 7, 4)
    return images.transpose(0, 1, 3, 2, 4).reshape(-1, 16)[:n_rows]


def vectors(name: str) -> np.ndarray:
    """Read "letter" (Frey and Slate, UCI) or "sift5k" (Yahoo Japan's NGT) as float32."""
    with np.load(_public_folder() / "vectors" / f"{name}.npz") as arrays:
        return arrays["X"].astype(np.float32)


def tokens(name: str) -> np.ndarray:
    """Download the token embeddings of "minilm" (30,522 x 384) or "gpt2" (50,257 x 768), or read the cached copy."""
    if not (find_spec("huggingface_hub") and find_spec("safetensors")):
        raise Unavailable("install huggingface_hub and safetensors")
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model, tensor = _TOKEN_EMBEDDINGS[name]
    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as weights:
        return weights.get_tensor(tensor)


@cache
def debian_descriptions() -> list[str]:
    """Read the one-line description of each package that apt knows, of which Debian 12 has about 63,000."""
    listed = shutil.which("apt-cache") and subprocess.run(["apt-cache", "dumpavail"], capture_output=True).stdout
    lines = (listed or b"").decode().splitlines()
    if not (found := [line.partition(": ")[2] for line in lines if line.startswith("Description: ")]):
        raise Unavailable("run this on Debian, after apt update")
    return found


@cache
def debian_tfidf() -> Any:
    """Weigh the words and pairs of words in Debian's descriptions, giving about 50,000 sparse columns."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(stop_words="english", ngram_range=(1, 2), min_df=2).fit_transform(debian_descriptions())


def _public_folder() -> Path:
    if not os.environ.get("GPUCLUST_DATA"):
        raise Unavailable("set GPUCLUST_DATA to the folder of public data sets")
    return Path(os.environ["GPUCLUST_DATA"])


_REAL = {
    "minilm": lambda: tokens("minilm"),
    "gpt2": lambda: tokens("gpt2"),
    "fashion": lambda: np.concatenate([fashion_mnist("train")[0], fashion_mnist("t10k")[0]]),
    "strips": lambda: _real("fashion").reshape(-1, 4 * 784),
    "patches": lambda: fashion_patches(500_000).copy(),
    "sift": lambda: vectors("sift5k"),
    "letter": lambda: vectors("letter"),
}


@cache
def _real(kind: str) -> np.ndarray:
    return _REAL[kind]()


def named(kind: str, n_rows: int, n_features: int, n_components: int) -> np.ndarray:
    """Return the first rows of a real set, which is read once, or generate rows.

    The generated kinds are "mixture", "float64" (the same mixture), "blobs", "uniform" and "heavy".
    """
    if kind in _REAL:
        return _real(kind)[:n_rows]
    if kind == "blobs":
        return blobs(n_rows, n_features, n_components)
    if kind in (makers := {"uniform": uniform, "heavy": heavy_tailed}):
        return makers[kind](n_rows, n_features)
    return mixture(n_rows, n_features, n_components).astype({"mixture": np.float32, "float64": np.float64}[kind])


def shuffled(kind: str, n_rows: int, n_features: int, n_components: int) -> np.ndarray:
    """Return what `named` does, but draw a real set's rows at random, since a vocabulary is in order of frequency."""
    if kind not in _REAL:
        return named(kind, n_rows, n_features, n_components)
    return _real(kind)[np.random.default_rng(0).permutation(len(_real(kind)))[:n_rows]]


def label(count: int) -> str:
    """A row count as it appears in the name of a case."""
    return f"{count // 10**6}M" if count % 10**6 == 0 else f"{count // 1000}k" if count % 1000 == 0 else str(count)
