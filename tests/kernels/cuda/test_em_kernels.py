"""The kernels of EM against the portable body, on stacked mixtures."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._backend import backend as backend_module
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.gaussians import Components, CovarianceRule, Moments, precision_factors
from gpuclust._primitives.mixture_layout import MixtureLayout
from tests.support.blocks import block_of

pytest.importorskip("triton")
pytest.importorskip("cupy")
from gpuclust._kernels.cuda import body as cuda

pytestmark = pytest.mark.triton_only
DEAD, BLURRED, SINGULAR, NEEDS_FLOAT64 = range(1, 5)


def moments_about(anchors, groups, full):
    """Sum the moments of one group of rows for each anchor. Upper triangles are spoilt, since none may be read."""
    offsets = [rows - anchor for rows, anchor in zip(groups, anchors, strict=True)]
    seconds = [np.where(np.tri(y.shape[1]), y.T @ y, np.nan) if full else (y * y).sum(axis=0) for y in offsets]
    return np.array([len(y) for y in offsets], float), np.array([y.sum(axis=0) for y in offsets]), np.array(seconds)


def update(body, route, sizes, anchors, groups, full, rule):
    block = block_of(anchors, route.put)
    sums = *moments_about(anchors, groups, full), -np.arange(1.0, len(sizes) + 1)
    components, findings = body.update_components(
        Block(block.backend, route.put(anchors), 0.0),
        MixtureLayout(block.backend, sizes),
        Moments(*map(route.put, sums)),
        rule._replace(ridge=route.put(rule.ridge)),
        True,
    )
    return [*map(route.get, list(vars(components).values())[1:]), route.get(findings)]


@pytest.mark.parametrize(
    ("kind", "d"), [("full", 1), ("full", 35), ("tied", 12), ("diag", 130), ("spherical", 1), ("spherical", 130)]
)
def test_the_m_step_equals_the_portable_one(backend, rng, kind, d):
    units = 10.0 ** rng.uniform(-3, 3, d)
    groups = [(rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))) * units for n in (90, 80, 0, 70)]
    rule = CovarianceRule(1e-3 * units**2, kind == "tied", kind == "spherical")
    arguments = (1, 3), rng.normal(size=(4, d)) * units, groups, kind in ("full", "tied"), rule
    found, expected = (update(body, backend, *arguments) for body in (cuda, portable))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8)
    assert_array_equal(found[-1][:, DEAD], [0, 0, 1, 0])


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_finding_names_its_component(backend, rng, full, dtype):
    groups, anchors = rng.normal(size=(7, 40, 3)), np.zeros((7, 3), dtype)
    anchors[1, 2], anchors[2, 0] = 1000, 20  # The second is too far from its mean only for float32.
    groups[3, :, 1] = 0
    groups[4, :, 2] = groups[4, :, 0]
    groups[5, :, 2] = groups[5, :, 0] + 1e-3 * groups[5, :, 2]
    groups[6] *= 1e-9
    findings = update(cuda, backend, (7,), anchors, groups, full, CovarianceRule(np.zeros(3), False, False))[-1]
    flagged = {flag: set(np.flatnonzero(findings[:, flag])) for flag in (DEAD, BLURRED, SINGULAR, NEEDS_FLOAT64)}
    assert not flagged[DEAD]
    assert flagged[BLURRED] == ({1, 2} if dtype == np.float32 else {1})
    assert flagged[SINGULAR] == ({3, 4} if full else {3})
    assert flagged[NEEDS_FLOAT64] - flagged[SINGULAR] == ({5, 6} if full else {6})


@pytest.mark.parametrize(
    ("full", "d", "stored", "working"), [(True, 4, "f8", "f8"), (True, 19, "f4", "f4"), (False, 36, "f4", "f8")]
)
def test_stacked_mixtures_in_several_chunks(backend, rng, monkeypatch, full, d, stored, working):
    X, sizes = (50 + rng.normal(size=(270, d))).astype(stored), (2, 1, 3)
    block = block_of(X, backend.put, weights=rng.random(len(X)))
    xp, layout = block.backend.xp, MixtureLayout(block.backend, sizes)
    covariances = rng.uniform(1, 2, (6, 1, 1)) * np.eye(d) + 0.3 if full else rng.uniform(1, 2, (6, d))
    arrays = np.array([0.3, 0.7, 1, 0.5, 0, 0.5]), X[:6].astype(float), covariances, precision_factors(np, covariances)
    components = Components(xp, *map(backend.put, arrays))
    expected = portable.joint_moments(block, layout, components, components.means)
    monkeypatch.setattr(backend_module, "_GPU_TILE", 1)  # A chunk then has 256 rows.
    found = cuda.joint_moments(block, layout, components, components.means.astype(working))
    found, expected = (replace(each, seconds=xp.tril(each.seconds)) if full else each for each in (found, expected))
    for ours, theirs in zip(vars(found).values(), vars(expected).values(), strict=True):
        tolerance = (1e-5 if working == "f4" else 1e-12) * float(abs(theirs).max())
        assert_allclose(backend.get(ours), backend.get(theirs), rtol=0, atol=tolerance)
