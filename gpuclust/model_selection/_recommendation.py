"""Putting a sweep's choice of k into words."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.model_selection._elbow import Elbow

_SIGNS = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1, "bic": -1, "gap": 1}


@dataclass(frozen=True)
class Choice:
    """The k that a method recommends, how sure that is, and the clause that says why."""

    k: int
    evidence: str
    because: str
    alternatives: Sequence[int] = ()
    """Other k that can be defended, the best first."""
    n_outlier_clusters: int = 0
    """The number of clusters of the chosen fit that hold only outliers."""
    beyond: int | None = None
    """A better k that lies outside the range."""
    elbow: Elbow | None = None

    @property
    def is_sharp(self) -> bool:
        """Whether the choice rests on a sharp elbow that dips have borne out."""
        return bool(self.elbow and self.elbow.sharp and self.evidence == "clear")


def at_elbow(elbow: Elbow, evidence: str, cost: str = "inertia") -> Choice:
    """Recommend the k of an elbow whose clusters have dips between them."""
    step = elbow.step
    if math.isinf(step.fall):
        because = "that many clusters hold every distinct row"
    else:
        because = (
            f"the {cost} falls {elbow.sharpness:,.1f} times as steeply on reaching it as just after, and the density "
            "dips between its clusters"
        )
    return Choice(step.k, evidence, because, n_outlier_clusters=step.k - step.n_real, elbow=elbow)


def nearest_in_range(better: int, ks: Collection[int], where: str) -> Choice:
    """Recommend the k above 1 that is nearest to a `better` one, which was not asked for."""
    nearest = min((k for k in ks if k > 1), key=lambda k: abs(k - better))
    return Choice(nearest, "weak", f"it is the nearest to {better}, {where}", beyond=better)


def picks_of(ks: Array, scores: dict[str, Array]) -> dict[str, int]:
    """Find the k that each criterion would choose by itself."""
    defined = (name for name in _SIGNS if name in scores and not np.isnan(scores[name]).all())
    return {name: int(ks[np.nanargmax(_SIGNS[name] * scores[name])]) for name in defined}


def runner_up_to(choice: Choice, ks: Array, scores: dict[str, Array]) -> int | None:
    """Name the first alternative or, if there is none, the other k that the first defined criterion prefers."""
    others = (ks != choice.k) & (ks > 1)
    picks = picks_of(ks[others], {name: values[others] for name, values in scores.items()})
    return next(iter([*choice.alternatives, *picks.values()]), None)


def is_at_edge(choice: Choice, ks: Array, n_rows: int) -> bool:
    """Say whether a better k may lie outside `ks`."""
    outside = choice.beyond is not None and not ks[0] < choice.beyond < ks[-1]
    return bool(choice.k > 1 and (outside or choice.k == ks[-1] < n_rows or choice.k == ks[0] > 2))


def reason_for(
    choice: Choice, alternatives: Sequence[tuple[int, float]], ks: Array, at_edge: bool, most_tried: int
) -> str:
    """Explain the choice in a few sentences."""
    others = ", ".join(f"k={k} (stability {stability:.2f})" for k, stability in alternatives)
    if choice.k == 1:
        fallback = f" If it must be split, try {others}." if others else ""
        return f"No clear clusters: {choice.because}. Only k up to {most_tried} was tried.{fallback}"
    verdict = "is best" if choice.evidence == "clear" else "is best, on weak evidence"
    sentences = [f"k={choice.k} {verdict}: {choice.because}."]
    if choice.n_outlier_clusters:
        verb = "holds" if choice.n_outlier_clusters == 1 else "hold"
        sentences.append(f"Of these clusters, {choice.n_outlier_clusters} {verb} only stray rows.")
    if others:
        sentences.append(f"Also defensible: {others}.")
    if at_edge:
        direction = "larger" if (choice.beyond or choice.k) >= ks[-1] else "smaller"
        sentences.append(f"A better k may lie past the edge of the range, so try {direction} k too.")
    return " ".join(sentences)
