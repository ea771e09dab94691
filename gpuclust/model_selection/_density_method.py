"""HDBSCAN as the method of a sweep: one tree, built on a sample, is cut for every k."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array, to_host, to_input_type
from gpuclust._primitives.metrics import SQUARED
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._density.cutting import Cuts
from gpuclust.cluster._density.density_tree import density_tree
from gpuclust.cluster._density.hdbscan import HDBSCAN
from gpuclust.cluster._medoids.nearest_medoid import NearestMedoid
from gpuclust.model_selection._distance_methods import fits_from_table
from gpuclust.model_selection._host_sample import unrounded
from gpuclust.model_selection._job import Fits, Job
from gpuclust.model_selection._nonempty_rows import some_nonempty_rows
from gpuclust.model_selection._recommendation import Choice, nearest_in_range
from gpuclust.model_selection._valleys import Valleys

TREE_ROWS = 10_000
_MIN_SAMPLES = 5
_MOST_K = 256
# These are depths, as `Valleys` counts them, where a flat density has 6. Chance gaps reach about 8 in a plane and 20
# along a line, and the last figure is beyond any that noise has shown (benchmark "choosing_k").
_SHALLOW, _FAIR, DEEP_VALLEY, _BEYOND_DOUBT = 8.5, 12.0, 20.0, 30.0
_DROP, _STEEP_DROP = 1.8, 3.0  # A valley stands out if it is this many times as deep as the next.
_MOST_COLUMNS_FOR_SHALLOW = 10  # In more columns, a slight change in a radius changes its count greatly.


class DensityPath:
    """The cuts of HDBSCAN's tree on up to `n_rows` of a job's rows, and the depth of the valleys that each makes."""

    def __init__(self, job: Job, n_rows: int) -> None:
        self.rows = some_nonempty_rows(job.rows.pairs, max(n_rows, job.ks[-1]))
        self.pairs = pairs = job.rows.pairs.subset(self.rows)
        self.min_samples = min(_MIN_SAMPLES, max(1, len(self.rows) // _MIN_SAMPLES))
        self.labels = Cuts(density_tree(pairs, self.min_samples)).labels
        if pairs.has_coordinates and pairs.metric.reduced.has_product_form:
            points = unrounded(to_host(pairs.block.points()))
            block = job.data.block_of(job.data.backend.asarray(points), None)
            pairs = Pairs(replace(block, magnitude=max(block.magnitude, float(np.abs(points).max()))), SQUARED)
        self.valleys, self._one_lump = Valleys(pairs), job.finding.k == 1
        self._shallowest = _SHALLOW if job.data.n_features <= _MOST_COLUMNS_FOR_SHALLOW else DEEP_VALLEY
        self.depth = cache(lambda k: self.valleys.depth(self.labels(k)) if k <= len(self.rows) else 0.0)

    def stands_out(self, k: int) -> bool:
        """Say whether the valleys of k clusters are deeper than chance makes them, or than the next one by far.

        Where deep valleys give way only by degrees to fair ones, those count too.
        """
        if self._one_lump:  # Nothing else speaks for clusters, so more is asked of the valleys.
            return self.depth(k) >= min(_BEYOND_DOUBT, max(_FAIR, self._shallowest, _STEEP_DROP * self.depth(k + 1)))
        if self.depth(k) >= DEEP_VALLEY or self._drops(k):
            return True
        return self.depth(k) >= _FAIR and k > 2 and 2 * self.depth(k) > self.depth(k - 1) and self.stands_out(k - 1)

    def choose(self, ks: Collection[int], least: int = 2) -> Choice:
        """Choose the finest cut from `least` up whose valleys all stand out, or else the one that comes nearest."""
        deep: list[int] = []
        for k in range(least, min(max(ks) + 3, _MOST_K) + 1):
            if k > max(deep, default=least) + 2:
                break
            deep += [k] * (self.depth(k) >= self._shallowest)
        firm = [k for k in reversed(deep) if self.stands_out(k)]
        inside = [k for k in firm if k in ks]
        if firm and not inside and max(ks) > 1:
            return nearest_in_range(firm[0], ks, "the last with deep valleys of density")
        if inside:
            evidence = "clear" if self.depth(inside[0]) >= DEEP_VALLEY and firm[0] in ks else "weak"
            because = "valleys of density part all of its clusters"
            because += ", and the next cut finds none that stands out" if firm[0] in ks else ""
            others = [k for k in inside[1:] if self._drops(k)]
            return Choice(inside[0], evidence, because, others, beyond=None if firm[0] in ks else firm[0])
        offered = sorted((k for k in deep if k in ks), key=lambda k: self.depth(k + 1) / self.depth(k))
        if offered and not self._one_lump:
            return Choice(offered[0], "weak", "shallow valleys of density part its clusters", offered[1:])
        others = offered or [k for k in sorted(ks) if k > 1][:1]
        return Choice(1, "none", "no valley of density is deeper than chance would make it", others)

    def _drops(self, k: int) -> bool:
        return self.depth(k) >= max(self._shallowest, _DROP * self.depth(k + 1))


def density_fits(path: DensityPath, choice: Choice, job: Job) -> Fits:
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
