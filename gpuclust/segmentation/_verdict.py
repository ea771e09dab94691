"""This module says how sure a split is, and which other splits could be defended."""

import math
from dataclasses import dataclass

from gpuclust.segmentation._segmenting import Search

_MAX_ALTERNATIVES = 3


@dataclass(frozen=True)
class Verdict:
    """A verdict is on the split that was made, which is not the recommended one if the user asked for another."""

    evidence: str
    reason: str
    stability: float
    alternatives: list[tuple[int, float]]
    """Each is a number of segments and its stability."""

    def headline(self, k: int) -> str:
        """Say in a sentence how far the split can be trusted."""
        if self.evidence == "clear":
            return "The split is clear: the rows fall into these groups by themselves."
        if self.evidence == "weak":
            return "The evidence for this split is weak: it is one fair way to divide the rows, among others."
        if k == 1:
            return "There is no split: all the rows are kept in one segment."
        return "The search does not single out this split, so treat its borders as a convenience."


def judge(search: Search, k: int) -> Verdict | None:
    """Compare the split into `k` segments with the sweep's recommendation, or return None if there is no sweep."""
    if (sweep := search.sweep) is None:
        return None
    others = [(int(each.k), float(each.stability)) for each in sweep.alternatives]
    evidence, reason = sweep.evidence, sweep.reason
    if k != sweep.best_k:
        is_defended = evidence != "none" and k in dict(others) and search.method == sweep.method
        evidence = "weak" if is_defended else "none"
        asked = search.settings.k
        wanted = f"{asked[0]} to {asked[-1]}" if isinstance(asked, range) else asked
        got = f", and got {k}" * (asked != k)
        reason = f"You asked for {wanted} segments{got}. Left to itself, the search says: {reason}"
        if asked is None:
            reason = f"No number of topics stands out, so {k} were made. Choose k for broader or narrower ones."
        others = [(int(sweep.best_k), float(sweep.stability()))] * (sweep.best_k > 1) + others
    others = [each for each in others if each[0] not in (1, k)][:_MAX_ALTERNATIVES]
    return Verdict(evidence, reason, search.stability(k) if k > 1 else math.nan, others)
