"""The rule that chooses k for k-means, and says how sure it is. docs/choosing-k.md gives it in words."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust.model_selection._dips import DEEP, SIGNIFICANT, Dips, dips_between
from gpuclust.model_selection._elbow import Elbow, is_steepening
from gpuclust.model_selection._gap_statistic import LARGE_GAP, Gap, box_gaps, lump_gaps
from gpuclust.model_selection._host_sample import host_points, nearest_labels, real_clusters, unrounded
from gpuclust.model_selection._recommendation import Choice, at_elbow, nearest_in_range
from gpuclust.model_selection._select_k import SampleFits
from gpuclust.model_selection._sparse_sample import coordinates_of
from gpuclust.model_selection._stability import STEADY, kmeans_stability

_ELBOWS_TRIED = 4
_SMALL_K = 8
_MOST_OF_THE_GAP = 0.8
_VISIBLE_BEND, PLAIN_BEND = 1.25, 1.5  # A bend this large is reported, or offered beside a sharp one.
_MOST_ROWS, _MOST_VALUES, _LEAST_ROWS = 16_384, 2**22, 4096


def rows_to_judge(n_features: int, largest_k: int) -> int:
    """Say on how many evenly drawn rows the fits are judged."""
    return max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_VALUES // n_features), 16 * largest_k)


class Evidence:
    """What the `judged` rows, an even sample, say about each of the weighted sample's k-means fits."""

    def __init__(self, fits: SampleFits, judged: Block) -> None:
        self._fits, self._rows = fits, host_points(judged)
        self.points = coordinates_of(judged) if judged.is_sparse else self._rows
        self.unrounded = unrounded(self.points)
        self.stability = kmeans_stability(self._rows, fits.host_centers, fits.spherical)
        self._dips: dict[int, Dips] = {}

    def labels(self, k: int) -> Array:
        """Label the points by the fit for k."""
        return nearest_labels(self._rows, self._fits.host_centers[k])

    def dips(self, k: int) -> Dips:
        """Measure the dips in density between the clusters of the fit for k."""
        if k not in self._dips:
            self._dips[k] = dips_between(self.unrounded, self.labels(k))
        return self._dips[k]

    def gap_scores(self, ks: list[int]) -> dict[str, Array]:
        """Compute the gap statistic of each k against uniform noise. Splitting off outliers counts for nothing."""
        steps = [[step for step in self._fits.steps if step.k <= k][-1] for k in ks]
        falls = {step.n_real: step.fall for step in steps}
        places = np.searchsorted(list(falls), [step.n_real for step in steps])
        gaps, errors = box_gaps(self._bulk, falls, self._fits.spherical)
        return {"gap": gaps[places], "gap_se": errors[places]}

    def choose(self, ks: Collection[int]) -> Choice:
        """Choose among `ks`, or choose 1 if the data is one lump."""
        if max(ks) == 1:
            return Choice(1, "none", "no other k was asked for")
        rules = self._by_sharp_elbow, self._by_slight_elbow, self._by_repeats, self._still_rising
        return next(filter(None, (rule(ks) for rule in rules)), None) or self._by_stability(ks)

    def _by_sharp_elbow(self, ks: Collection[int]) -> Choice | None:
        """Take the sharpest elbow that has dips. It is the answer even if it lies outside the range."""
        sharp = [elbow for elbow in self._fits.elbows if elbow.sharp][:_ELBOWS_TRIED]
        real = [elbow for elbow in sharp if self._is_borne_out(elbow)]
        if not real:
            return None
        if real[0].step.k not in ks and not any(elbow.step.k in ks for elbow in real):
            return nearest_in_range(real[0].step.k, ks, "where the inertia stops falling quickly")
        slight = [elbow for elbow in self._fits.elbows[:_ELBOWS_TRIED] if not elbow.sharp]
        real += [own for own in slight if own.beyond_smooth > PLAIN_BEND and self.dips(own.step.k).least > DEEP]
        choice = self._at_first([elbow for elbow in real if elbow.step.k in ks], "clear")
        return choice if real[0].step.k in ks else replace(choice, beyond=real[0].step.k)

    def _is_borne_out(self, elbow: Elbow) -> bool:
        """Real data has shallow dips at every large k, so a bend that luck could have made needs deeper ones."""
        dips = self.dips(elbow.step.k)
        return dips.significant if elbow.beyond_luck else dips.mean > SIGNIFICANT

    def _by_slight_elbow(self, ks: Collection[int]) -> Choice | None:
        """A slight bend may be luck, so its usual dip must be significant and its clusters must be steady."""
        slight = [elbow for elbow in self._fits.elbows if elbow.step.k in ks][:_ELBOWS_TRIED]
        deep = [elbow for elbow in slight if elbow.bends and self.dips(elbow.step.k).mean > SIGNIFICANT]
        deep.sort(key=lambda elbow: -elbow.beyond_smooth)
        stabilities = self.stability.of(elbow.step.k for elbow in deep)
        steady = [elbow for elbow, stability in zip(deep, stabilities, strict=True) if stability >= STEADY]
        if not steady:
            return None
        return self._at_first(steady, "clear" if self.dips(steady[0].step.k).least > DEEP else "weak")

    def _at_first(self, elbows: list[Elbow], evidence: str) -> Choice:
        return replace(at_elbow(elbows[0], evidence), alternatives=[elbow.step.k for elbow in elbows[1:]])

    def _by_repeats(self, ks: Collection[int]) -> Choice | None:
        """A few distinct rows that are all common are clusters, unless they are flags or combinations of values."""
        for elbow in self._fits.elbows:
            if math.isinf(elbow.step.fall) and (k := elbow.step.k) in ks and k > 2:
                most_values = max(len(np.unique(column)) for column in self.points.T)
                rarest = np.bincount(self.labels(k), minlength=k).min()
                if most_values == k and rarest > max(2, len(self.points) / k / 2):
                    return at_elbow(elbow, "weak")
        return None

    def _still_rising(self, ks: Collection[int]) -> Choice | None:
        """Take the largest k if the curve is still on its way to an elbow."""
        if not (is_steepening(self._fits.steps) and self.dips(max(ks)).mean > DEEP):
            return None
        return Choice(max(ks), "weak", "the density dips between its clusters, and more of them still gain as much")

    def _by_stability(self, ks: Collection[int]) -> Choice:
        """With no elbow, take a small steady k whose clusters have dips or are tighter than those of one lump."""
        steps, elbows = self._fits.steps[1:], self._fits.elbows
        small = [step for step in steps if step.n_real <= _SMALL_K]
        found = lump_gaps(self._bulk, [step.n_real for step in small], self._fits.spherical)
        gaps = {step.k: found.get(step.n_real, Gap(0.0, False)) for step in small}
        offered = [k for k in gaps if k in ks] or [min(k for k in ks if k > 1)]
        shown = [
            k for k, gap in gaps.items() if (gap.counts and not self.dips(k).on_slopes) or self.dips(k).significant
        ]
        stability = dict(zip(offered + shown, self.stability.of(offered + shown), strict=True))
        # Several k are tried, so one that passes narrowly must also be steady.
        real = [k for k in shown if stability[k] >= STEADY or gaps[k].size > LARGE_GAP or self.dips(k).mean > DEEP]
        offered.sort(key=lambda k: -round(stability[k], 2))
        if not real and not any(self.dips(elbow.step.k).mean > DEEP for elbow in elbows[:_ELBOWS_TRIED]):
            because = "the density has no dip, and no k fits clearly better than it would fit one lump of this shape"
            return Choice(1, "none", because, offered)
        steady = [k for k in offered if stability[k] >= STEADY]
        if candidates := [k for k in steady if k in real]:
            enough = _MOST_OF_THE_GAP * max(gaps[k].size for k in candidates)
            best = min(k for k in candidates if gaps[k].size >= enough or enough <= 0)
            sign = "are tighter than those of one lump of this shape" if gaps[best].counts else "have dips between them"
            because = f"no k stands out, but these clusters come back under resampling and {sign}"
        else:
            best = offered[0]
            because = "the data is more than one lump, no k stands out, and no small k in the range is steadier"
        return Choice(
            best,
            "weak",
            because,
            sorted((k for k in steady if k != best), key=lambda k: k not in real),
            n_outlier_clusters=sum(best - step.n_real for step in steps if step.k == best),
            elbow=next((own for own in elbows if own.step.k == best and own.beyond_smooth > _VISIBLE_BEND), None),
        )

    @cached_property
    def _bulk(self) -> Array:
        """The points without those of outlier clusters, which would swamp the covariance of any reference."""
        labels = self.labels(self._fits.outlier_k)
        return self.points[np.isin(labels, real_clusters(labels))]
