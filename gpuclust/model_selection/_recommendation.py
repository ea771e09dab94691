"""Putting a sweep's choice of k into words."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.model_selection._select_k import Finding

_CRITERIA = {
    "silhouette": ("the silhouette", 1),
    "calinski_harabasz": ("Calinski-Harabasz", 1),
    "davies_bouldin": ("Davies-Bouldin", -1),
    "bic": ("BIC", -1),
    "gap": ("the gap statistic", 1),
}
_WEAK = 1.5  # An elbow that bends less than this many times as much as a smooth curve is called weak.


@dataclass(frozen=True)
class Choice:
    """The k that a method recommends, and the clause that says why."""

    k: int
    runner_up: int | None
    because: str
    n_outlier_clusters: int = 0
    """The number of clusters of the chosen fit that hold only outliers."""
    beyond: int | None = None


def by_elbow(finding: Finding, cost: str = "inertia") -> Choice:
    """Choose k from what the cost curve and the gap statistic have shown."""
    runner_up, step, elbow = finding.runner_up, finding.step, finding.elbow
    if step is None:
        return Choice(1, runner_up, "no k fits the data clearly better than it would fit noise of the same shape")
    if finding.beyond:
        because = f"it is the nearest to {finding.beyond}, where the {cost} stops falling quickly"
    elif elbow is None:
        because = f"its clusters beat noise, though the {cost} falls smoothly and no k stands out"
    elif math.isinf(step.fall):
        because = "that many clusters hold every distinct row"
    else:
        because = (
            f"the {cost} falls {elbow.sharpness:,.1f} times as steeply on reaching it as just after"
            f"{', which is a weak elbow' if elbow.beyond_smooth < _WEAK else ''}, and its clusters stand out "
            "from noise"
        )
    return Choice(step.k, runner_up, because, step.k - step.n_real, finding.beyond)


def picks_of(ks: Array, scores: dict[str, Array]) -> dict[str, int]:
    """Find the k that each criterion would choose by itself."""
    defined = (name for name in _CRITERIA if name in scores and not np.isnan(scores[name]).all())
    return {name: int(ks[np.nanargmax(_CRITERIA[name][1] * scores[name])]) for name in defined}


def with_runner_up(choice: Choice, ks: Array, scores: dict[str, Array]) -> Choice:
    """Add a runner-up, if the method's own rule named none: the other k that the first defined criterion prefers."""
    others = (ks != choice.k) & (ks > 1)
    picks = picks_of(ks[others], {name: values[others] for name, values in scores.items()})
    return replace(choice, runner_up=choice.runner_up or next(iter(picks.values()), None))


def is_at_edge(choice: Choice, ks: Array, n_rows: int) -> bool:
    """Say whether a better k may lie outside `ks`."""
    outside = choice.beyond is not None and not ks[0] < choice.beyond < ks[-1]
    return bool(choice.k > 1 and (outside or choice.k == ks[-1] < n_rows or choice.k == ks[0] > 2))


def reason_for(choice: Choice, ks: Array, picks: dict[str, int], at_edge: bool, most_tried: int) -> str:
    """Explain the choice in a few sentences, with how far the criteria agree."""
    if choice.k == 1:
        fallback = "" if choice.runner_up is None else f" If it must be split, try k={choice.runner_up}."
        return f"No clear clusters: {choice.because}. Only k up to {most_tried} was tried.{fallback}"
    sentences = [f"k={choice.k} is best: {choice.because}."]
    if choice.n_outlier_clusters:
        verb = "holds" if choice.n_outlier_clusters == 1 else "hold"
        sentences.append(f"Of these clusters, {choice.n_outlier_clusters} {verb} only stray rows.")
    agreeing = [_CRITERIA[name][0] for name, k in picks.items() if k == choice.k]
    others = [f"{_CRITERIA[name][0]} prefers {k}" for name, k in picks.items() if k != choice.k]
    named = f" ({', '.join(agreeing)})" if agreeing else ""
    if len(ks) > 1:
        sentences.append("; ".join([f"{len(agreeing)} of {len(picks)} criteria agree{named}", *others]) + ".")
    if at_edge:
        direction = "larger" if (choice.beyond or choice.k) >= ks[-1] else "smaller"
        sentences.append(f"It lies at the edge of the range, so try {direction} k too.")
    elif choice.k < picks.get("gap", 0) == ks[-1] and picks.get("silhouette") == ks[-1]:
        sentences.append("The scores are still improving at the edge of the range, so try larger k too.")
    return " ".join(sentences)
