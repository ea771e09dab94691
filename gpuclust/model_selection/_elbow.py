"""Finding the elbow of a cost curve: the k after which more clusters gain much less.

On a log scale, each new cluster gains something. An elbow is a k whose gain dwarfs those that follow.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

_LOOK_AHEAD = 4  # Gains are compared up to this many times k, so that coarse groups do not hide finer ones.
_SHARP = 2.0  # A sharp elbow bends this many times as much as a smooth curve.
_STEEPER = 1.2
_LUCK = 4e-3  # This fall in log cost is twice what a fit may leave to gain when it stops.
_GREAT_LUCK = 2e-2  # This is twice what sets two good fits of many clusters apart.


@dataclass(frozen=True)
class Step:
    """A fit that has more real clusters than any with a smaller k. Its other clusters hold only outliers."""

    k: int
    n_real: int
    fall: float
    """How far the log cost has fallen from one cluster, not counting what splitting off outliers gained."""


@dataclass(frozen=True)
class Elbow:
    """A step at which the curve may bend."""

    step: Step
    sharpness: float
    """The ratio of this step's gain to the largest gain that follows it."""
    gain: float = math.inf

    @property
    def sharp(self) -> bool:
        """Whether the curve bends far more than a smooth one."""
        return self.beyond_smooth > _SHARP

    @property
    def beyond_luck(self) -> bool:
        """Whether no lucky fit could make the bend. Among the tiny gains of large k, luck alone makes sharp ones."""
        return self._excess > _GREAT_LUCK

    @property
    def bends(self) -> bool:
        """Whether the bend is real. A slight bend in a slight gain may be no more than a lucky fit."""
        return self.sharp or (self.beyond_smooth > 1 and self._excess > _LUCK)

    @property
    def beyond_smooth(self) -> float:
        """The ratio of `sharpness` to that of a curve with no bend, on which the cost is a power of k."""
        return self.sharpness * _unit(self.step.n_real + 1) / _unit(self.step.n_real)

    @property
    def _excess(self) -> float:
        """How much more this step gains than any that follows it."""
        return self.gain * (1 - 1 / self.sharpness)


def is_outlier_cluster(size: float, n_rows: float, k: int) -> bool:
    """Say whether a cluster holds only outliers: a row or two, or a 500th of the average cluster, but under a tenth."""
    return size <= min(max(2.0, n_rows / k / 500), n_rows / k / 10)


def steps_of(costs: Sequence[float], sizes: Iterable[Sequence[float]]) -> list[Step]:
    """List the steps among fits of ascending k from 1, which have these costs and cluster sizes."""
    steps = [Step(1, 1, 0.0)]
    for (before, after), own in zip(pairwise(costs), islice(sizes, 1, None), strict=True):
        n_rows = sum(own)
        n_real = sum(not is_outlier_cluster(size, n_rows, len(own)) for size in own)
        if n_real > steps[-1].n_real:
            steps.append(Step(len(own), n_real, steps[-1].fall + log_fall(before, after)))
    return steps


def elbows(steps: list[Step], n_rows: int) -> list[Elbow]:
    """Rate every step that has another after it, or that leaves no cost, and list them from the sharpest down."""
    # Slopes are falls per unit of log k, so that coarse steps compare with fine ones.
    slopes = [(after.fall - before.fall) / math.log(after.n_real / before.n_real) for before, after in pairwise(steps)]
    found = []
    for at, step in enumerate(steps[1:]):
        horizon = min(_LOOK_AHEAD * step.n_real, n_rows / 3)
        later = [
            slope * _unit(step.n_real + ahead)
            for ahead, slope in enumerate(slopes[at + 1 :], 1)
            if ahead == 1 or (steps[at + 1 + ahead].n_real <= horizon and math.isfinite(slope))
        ]
        if math.isinf(step.fall):
            # Data with few distinct values always runs out of them in the end, which says less than a real bend.
            found.append(Elbow(step, 1.5 * _unit(step.n_real) / _unit(step.n_real + 1)))
        elif later:
            found.append(Elbow(step, slopes[at] * _unit(step.n_real) / max(*later, 1e-12), step.fall - steps[at].fall))
    return sorted(found, key=lambda elbow: -elbow.sharpness)


def is_steepening(steps: list[Step]) -> bool:
    """Say whether the last doubling of k gained more than the one before, as it does on the way to an elbow."""
    first, middle, last = (
        max((step for step in steps if step.n_real <= max(1, steps[-1].n_real / part)), key=lambda step: step.k)
        for part in (4, 2, 1)
    )
    early, late = (after.fall - before.fall for before, after in pairwise([first, middle, last]))
    return late * math.log(middle.n_real / first.n_real) >= _STEEPER * early * math.log(last.n_real / middle.n_real)


def log_fall(before: float, after: float) -> float:
    """Measure how far a cost has fallen, on a log scale."""
    return 0.0 if after >= before else math.log(before) - math.log(after) if after > 0 else math.inf


def _unit(k: int) -> float:
    """Measure the step in log k from k - 1 to k."""
    return math.log(k / (k - 1))
