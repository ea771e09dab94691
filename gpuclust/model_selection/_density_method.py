"""HDBSCAN as the method of a sweep: one tree, built on a sample, is cut for every k."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._primitives.metrics import SQUARED, metric_named
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._density.cutting import Cuts
from gpuclust.cluster._density.density_tree import density_tree
from gpuclust.cluster._density.hdbscan import HDBSCAN
from gpuclust.cluster._medoids.nearest_medoid import NearestMedoid
from gpuclust.model_selection._dips import DEEP, SIGNIFICANT
from gpuclust.model_selection._distance_methods import fits_from_table
from gpuclust.model_selection._host_sample import some_rows, unrounded
from gpuclust.model_selection._job import Fits, Job, Plan
from gpuclust.model_selection._nonempty_rows import some_nonempty_rows
from gpuclust.model_selection._recommendation import Choice, nearest_in_range
from gpuclust.model_selection._sparse_sample import block_beside, coordinates_of, is_projected
from gpuclust.model_selection._valleys import Valleys

TREE_ROWS = 10_000
_MIN_SAMPLES = 5
_MOST_K = 256
_SHALLOW_CUTS = 12  # Cuts are tried until this many in a row are shallow, and those show what chance makes of the data.
# A valley is real, or beyond doubt, if it leads their median by this many standard errors (benchmark "choosing_k").
_REAL, _CLEAR = 4.0, 6.0
_LEAD = 1.25  # A valley that is in doubt must also be this much deeper than any that is rejected.
FEW_COLUMNS = 3


class DensityPath:
    """The cuts of HDBSCAN's tree on up to `n_rows` of a job's rows. Those in real valleys of density come first."""

    def __init__(self, job: Job, n_rows: int) -> None:
        self.rows, self.pairs = _sample_of(job, max(n_rows, job.ks[-1]))
        pairs = self.pairs
        if pairs.block.is_sparse:
            pairs = Pairs(block_beside(job.data, coordinates_of(pairs.block)), pairs.metric)
        self.min_samples = min(_MIN_SAMPLES, max(1, len(self.rows) // _MIN_SAMPLES))
        self._cuts = Cuts(density_tree(pairs, self.min_samples))
        if pairs.has_coordinates and pairs.metric.reduced.has_product_form:
            pairs = Pairs(block_beside(job.data, unrounded(to_host(pairs.block.points()))), SQUARED)
        self._valleys, self._found = Valleys(pairs), job.finding
        self._depths, chance = self._try_cuts(min(job.ks[-1], _MOST_K) + _SHALLOW_CUTS)
        self._is_wide = job.data.n_features > FEW_COLUMNS
        self.is_blind = is_projected(job.data) or (self._is_wide and chance < -1)
        """Whether the rows fill so many dimensions that most lie near any border, and only wide valleys show."""
        clear = max(chance + _CLEAR, DEEP)
        doubtful = clear if self.is_blind or job.finding.k == 1 else max(chance + _REAL, 0)
        self.n_clear = 1 + sum(depth > clear for depth in self._depths.values())
        """The number of clusters that are parted by valleys beyond doubt."""
        self.is_clear = self.n_clear > 1 and not any(doubtful < depth <= clear for depth in self._depths.values())
        """Whether some valleys are beyond doubt, and none is in doubt."""
        # Where chance cuts have dips of their own, as in thin curves, their depths vary more and trail off by degrees.
        # So more is asked there, and a valley that hardly leads a rejected one is rejected too.
        least = min(clear, doubtful + max(chance, 0))
        for shallower, depth in pairwise(sorted(self._depths.values())):
            least = depth if shallower <= least < depth <= min(shallower + _LEAD, clear) else least
        self._real = [rank for rank, depth in self._depths.items() if depth > least]

    @property
    def k(self) -> int:
        """The number of clusters that are parted by real valleys."""
        return len(self._real) + 1

    def accept_deepest(self) -> None:
        """If no valley is real, take the deepest to be so, provided that it clearly leads the rest."""
        ranked = sorted(self._depths, key=lambda rank: -self._depths[rank])
        if self.k == 1 and len(ranked) > 1 and self._depths[ranked[0]] > max(0, self._depths[ranked[1]] + _LEAD):
            self._real = ranked[:1]

    def n_cut(self, labels: Array | None = None) -> int:
        """Count the near neighbours that these labels of the sampled rows part. The default is the path's own."""
        return self._valleys.n_cut(self.labels(self.k) if labels is None else labels)

    def _try_cuts(self, most: int) -> tuple[dict[int, float], float]:
        """Make one cut after another, and measure each one's valley. Also return the usual depth of a chance one."""
        depths: dict[int, float] = {}
        shallow: list[float] = []
        while len(shallow) < _SHALLOW_CUTS and len(depths) < min(most, len(self.rows) - 1):
            rank = next(rank for rank in self._cuts.ranks(len(depths) + 2).tolist() if rank not in depths)
            if self._cuts.smaller[rank] < _MIN_SAMPLES:
                break
            depth, deep = self._depth(rank, depths), [each for each in depths if depths[each] > SIGNIFICANT]
            # Shallow cuts can carve a neck out of one lump, so a valley must still be there when they are undone.
            if depth > SIGNIFICANT and len(deep) < len(depths):
                depth = min(depth, self._depth(rank, deep))
            depths[rank], shallow = depth, [] if depth > SIGNIFICANT else [*shallow, depth]
        return depths, float(np.median(shallow or 0))

    def _depth(self, rank: int, earlier: Collection[int]) -> float:
        """Measure the valley between the two clusters that a cut parts once the `earlier` cuts have been made."""
        labels = self._cuts.groups(np.array([*earlier, rank]))
        return self._valleys.depth(*(labels == labels[row] for row in self._cuts.edges[rank]))

    def labels(self, k: int) -> Array:
        """Label the sampled rows with k clusters."""
        ranks = dict.fromkeys([*self._real, *self._cuts.ranks(k).tolist()])
        return self._cuts.groups(np.array(list(ranks)[: k - 1], np.intp))

    def choose(self, ks: Collection[int]) -> Choice:
        """Choose the k that cuts every real valley, and no other."""
        k, found = self.k, self._found
        if self._is_wide and found.is_sharp and found.k > k:
            because = "k-means has a sharp elbow there, and in so many dimensions only wide valleys of density show"
            return Choice(found.k, "weak", because, [k] * (k > 1 and k in ks))
        if k == 1 or max(ks) == 1:
            others = [k for k in sorted(ks) if k > 1][:1]
            return Choice(1, "none", "no valley of density is deeper than chance would make it", others)
        if k not in ks:
            return nearest_in_range(k, ks, "the number that valleys of density part")
        because = "valleys of density part its clusters, and they are deeper than those of any other cut"
        others = [self.n_clear] * (1 < self.n_clear < k and self.n_clear in ks)
        return Choice(k, "clear" if k == self.n_clear else "weak", because, others)


def _sample_of(job: Job, n_rows: int) -> tuple[Array, Pairs]:
    """Choose the tree's rows, and place them where the sample's k-means fits lie."""
    if not is_projected(job.data):
        rows = some_nonempty_rows(job.rows.pairs, n_rows)
        return rows, job.rows.pairs.subset(rows)
    some = some_rows(len(job.judged_rows), n_rows)
    return job.judged_rows[some], Pairs(block_beside(job.data, job.evidence.points[some]), metric_named("euclidean"))


def density_plan(path: DensityPath, ks: Collection[int]) -> Plan:
    """Plan to sweep the path's cuts, and to recommend its own choice among `ks`."""
    choice = path.choose(ks)
    return Plan("hdbscan", choice, partial(_density_fits, path, choice))


def _density_fits(path: DensityPath, choice: Choice, job: Job) -> Fits:
    """Cut the tree for each k. A row that was not sampled joins the cluster of the nearest one that was."""
    nearest = np.arange(job.data.n_rows, dtype=np.int32)
    if len(path.rows) < job.data.n_rows:
        find = NearestMedoid(job.rows.pairs, path.rows.tolist()).labels
        nearest = np.concatenate(job.data.reduce(lambda block: [to_host(find(block))]))
    table, parameters = np.array([path.labels(k) for k in job.ks]), job.parameters | {"min_samples": path.min_samples}
    if job.rows.pairs.metric.name == "minkowski":
        parameters["metric_params"] = {"p": job.rows.pairs.metric.p}
    model = partial(_density_model, job.X, parameters)
    fits = fits_from_table(replace(job, parameters=parameters), nearest, table, choice, HDBSCAN, model)
    return replace(fits, labels=partial(_labels, job.X, dict(zip(job.ks, table, strict=True)), nearest))


def _density_model(X: Any, parameters: dict[str, Any], k: int) -> HDBSCAN:
    return HDBSCAN(**parameters).fit(X)


def _labels(X: Any, cuts: dict[int, Array], nearest: Array, k: int) -> Array:
    return to_input_type(cuts[k][nearest], X)
