import json
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as ScikitMixture

from gpuclust import GaussianMixture, use_backend
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.mixture._em import em
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import start_at
from tests.support import oracles
from tests.support.blocks import source_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_type = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def matrices(model):
    (k, d), compact = model.means_.shape, model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(compact, (k, d, d))
    return compact.reshape(k, -1, 1) * np.eye(d)


def given_start(X, k, kind):
    d = X.shape[1]
    precisions = {"full": [np.eye(d)] * k, "tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}[kind]
    return {
        "covariance_type": kind,
        "weights_init": [1 / k] * k,
        "means_init": X[:k],
        "precisions_init": np.array(precisions) / d,
    }


@every_type
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(200, 1, 2), (1100, 5, 4), (777, 19, 3), (50, 2, 1)])
def test_em_equals_the_oracle(backend, rng, kind, dtype, n, d, k):
    X, row_weights = oracles.mixture(rng, n, d, dtype), rng.random(n)
    model = GaussianMixture(k, max_iter=4, tol=0, reg_covar=1e-3, **given_start(X, k, kind))
    model.fit(backend.put(X), sample_weight=backend.put(row_weights))
    expected = np.full(k, 1 / k), X[:k], [d * np.eye(d)] * k
    for _ in range(4):
        bound = np.average(logsumexp(oracles.log_joint(X, *expected), axis=1), weights=row_weights)
        expected = oracles.em_step(X, row_weights, *expected, kind, 1e-3)
    for found, wanted in zip((model.weights_, model.means_, matrices(model)), expected, strict=True):
        assert_allclose(found, wanted, rtol=0, atol=1e-10)
    assert model.lower_bound_ == pytest.approx(bound, rel=1e-12)

    joint, on_device = oracles.log_joint(X, *expected), backend.put(X)
    results = model.predict(on_device), model.predict_proba(on_device), model.score_samples(on_device)
    assert {(type(result), str(result.device)) for result in results} == {(type(on_device), str(on_device.device))}
    assert_array_equal(backend.get(results[0]), joint.argmax(axis=1))
    assert_allclose(backend.get(results[1]), softmax(joint, axis=1), rtol=2e-7, atol=1e-30)
    assert_allclose(backend.get(results[2]), logsumexp(joint, axis=1), rtol=1e-10)
    assert (model.backend_, model.kernels_) == (backend.library, backend.kernels)


@every_type
@pytest.mark.parametrize("offset", [0, 10_000])
def test_float32_tiles_agree_with_float64(rng, kind, offset):
    X = oracles.mixture(rng, 31_000 if kind in ("full", "tied") else 130_000, 35) + np.float32(offset)
    rounded, exact = (GaussianMixture(8, max_iter=3, tol=tol, **given_start(X, 8, kind)).fit(X) for tol in (0, 1e-300))
    assert 0 < np.abs(rounded.covariances_ - exact.covariances_).max() < 1e-4
    assert_allclose(rounded.means_, exact.means_, rtol=0, atol=1e-4)
    assert rounded.lower_bound_ == pytest.approx(exact.lower_bound_, abs=1e-5)


@every_type
def test_attributes_and_criteria_mean_what_they_do_in_scikit_learn(rng, kind):
    X = oracles.mixture(rng, 400, 3, np.float64)
    ours, theirs = (
        make(3, reg_covar=1e-2, **given_start(X, 3, kind)).fit(X) for make in (GaussianMixture, ScikitMixture)
    )
    for name in (
        "weights_",
        "means_",
        "covariances_",
        "precisions_",
        "precisions_cholesky_",
        "lower_bound_",
        "n_iter_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert_allclose([ours.bic(X), ours.aic(X), ours.score(X)], [theirs.bic(X), theirs.aic(X), theirs.score(X)])
    assert ours.converged_


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_finds_the_blobs(backend, rng, init):
    X, truth = oracles.blobs(rng, [[0, 0], [12, 0], [0, 12]], 80)
    labels = GaussianMixture(3, init_params=init, n_init=6, random_state=0).fit_predict(backend.put(X))
    assert oracles.same_partition(backend.get(labels), truth)


def test_warm_start_continues_and_max_iter_warns(rng, capsys):
    X = oracles.mixture(rng, 300, 2, np.float64)
    stepwise = GaussianMixture(3, max_iter=2, tol=0, random_state=0, warm_start=True, verbose=1)
    with pytest.warns(ConvergenceWarning, match="did not converge in 2"):
        stepwise.fit(X).fit(X)
    assert_allclose(stepwise.means_, GaussianMixture(3, max_iter=4, tol=0, random_state=0).fit(X).means_)
    assert "EM: 2 iterations" in capsys.readouterr().err
    with pytest.raises(ValueError, match="warm_start needs"):
        stepwise.fit(X[:, :1])


@every_type
def test_samples_follow_the_model(rng, kind):
    X = oracles.blobs(rng, [[0, 0], [20, 9]], 200)[0][100:] @ [[1, 0.8], [0, 0.5]]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    points, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / 60_000, model.weights_, atol=0.01)
    for j in range(2):
        assert_allclose(points[labels == j].mean(axis=0), model.means_[j], atol=0.03)
        assert_allclose(np.cov(points[labels == j].T), matrices(model)[j], atol=0.04)


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.interpreted
def test_unit_blobs_at_an_offset_in_float32(backend, rng, d):
    X, _ = oracles.blobs(rng, [[10_000] * d, [10_010] * d], 2000, dtype=np.float32)
    model = GaussianMixture(2, covariance_type="diag", random_state=0).fit(backend.put(X))
    assert_allclose(model.covariances_, 1, atol=0.15)


@every_type
@pytest.mark.interpreted
def test_close_blobs_at_both_ends_of_a_wide_range(backend, rng, kind):
    X, truth = oracles.blobs(rng, [[-1e5], [-1e5 + 10], [1e5], [1e5 + 10]], 300, dtype=np.float32)
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(backend.put(X))
    assert oracles.same_partition(backend.get(model.predict(backend.put(X))), truth)
    assert_allclose(model.covariances_, 1, atol=0.25)


def test_the_moments_of_millions_of_float32_rows(backend, rng):
    X = rng.standard_normal((4_000_000, 2), np.float32) + 100
    model = GaussianMixture(1, max_iter=1, means_init=[[0, 0]]).fit(backend.put(X))
    assert_allclose(model.means_[0], X.mean(axis=0, dtype=np.float64), rtol=1e-13)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), atol=2e-6)


@pytest.mark.parametrize(
    ("dtype", "unit"), [(np.float64, 1e-4), (np.float32, 1e19), (np.float32, 1e-25), (np.float64, 1e100)]
)
def test_bic_picks_two_in_any_units(backend, rng, dtype, unit):
    X, truth = oracles.blobs(rng, [[0, 0], [8, 0]], 200)
    X = backend.put((X * unit).astype(dtype))
    fits = [GaussianMixture(k, random_state=0).fit(X) for k in (1, 2, 3)]
    assert np.argmin([fit.bic(X) for fit in fits]) == 1
    assert oracles.same_partition(backend.get(fits[1].predict(X)), truth)


@every_type
@given(generators, st.floats(-100, 100), st.floats(-1e4, 1e4))
def test_units_and_origin_do_not_matter(backend, kind, rng, exponent, shift):
    X = oracles.mixture(rng, 120, 3, np.float64)
    model = GaussianMixture(3, covariance_type=kind, max_iter=6, random_state=0)
    plain, moved = (backend.get(model.fit_predict(backend.put(data))) for data in (X, (X + shift) * 10**exponent))
    assert_array_equal(moved, plain)


@every_type
@given(generators)
def test_weights_act_as_dropped_and_repeated_rows(backend, kind, rng):
    X, counts = oracles.mixture(rng, 150, 2, np.float64), rng.integers(0, 4, 150)
    X[counts == 0] += 1e6
    repeated = backend.put(np.repeat(X, counts, axis=0))
    expected, model = (
        GaussianMixture(3, covariance_type=kind, max_iter=5, means_init=X[counts > 0][:3]) for _ in range(2)
    )
    expected.fit(repeated)
    model.fit(backend.put(X), sample_weight=counts)
    assert_allclose(model.covariances_, expected.covariances_, rtol=1e-7, atol=1e-10)
    assert model.bic(backend.put(X), counts) == pytest.approx(expected.bic(repeated))


@every_type
@pytest.mark.parametrize("reg_covar", ["auto", 1e-6, 0])
@pytest.mark.parametrize(
    "flaw", ["copied column", "constant column", "three points", "one point", "lone outlier", "wide"]
)
@pytest.mark.interpreted
def test_degenerate_data_gives_a_finite_fit(backend, rng, kind, reg_covar, flaw):
    X = (10 * rng.normal(size=(12 if flaw == "wide" else 300, 17))).astype(np.float32)
    if flaw == "copied column":
        X[:, 1] = X[:, 0]
    elif flaw == "constant column":
        X[:, 1] = 0.1
    elif flaw == "lone outlier":
        X[0] = 1e19
    elif flaw != "wide":
        X = np.repeat(X[: 3 if flaw == "three points" else 1], 20, axis=0)
    model = GaussianMixture(5, covariance_type=kind, reg_covar=reg_covar, max_iter=12, random_state=0).fit(
        backend.put(X)
    )
    assert np.isfinite(backend.get(model.score_samples(backend.put(X)))).all()
    assert_allclose(backend.get(model.predict_proba(backend.put(X))).sum(axis=1), 1, rtol=1e-6)
    assert model.weights_.sum() == pytest.approx(1)
    assert np.isfinite(np.linalg.cholesky(matrices(model))).all()


def test_a_wide_group_or_an_outlier_does_not_blur_tight_ones(backend, rng):
    X = np.concatenate([rng.normal(mean, sd, (500, 1)) for mean, sd in [(0, 1), (8, 1), (1e5, 1e4)]] + [[[1e12]]])
    model = GaussianMixture(4, means_init=[[0], [8], [1e5], [1e12]]).fit(backend.put(X))
    assert_allclose(model.covariances_[:2].ravel(), 1, atol=0.15)


@pytest.mark.parametrize("spacing", [10, 100, 10_000])
@pytest.mark.parametrize("copies", [0, 1])
def test_bic_is_not_misled_by_a_constant_or_copied_column(rng, spacing, copies):
    X, _ = oracles.blobs(rng, [[0, 0], [spacing, 0], [2 * spacing, 0]], 300)
    X = np.column_stack([X, copies * X[:, 0]])
    assert min(range(1, 8), key=lambda k: GaussianMixture(k, random_state=0).fit(X).bic(X)) == 3


@pytest.mark.parametrize("n", [30, 300, 30_000])
def test_the_default_ridge_is_a_millionth_of_each_variance(backend, rng, n):
    X = np.column_stack([rng.normal(size=n), 1e-9 * rng.random(n), rng.integers(0, 2, n), np.arange(n) == 7])
    model = GaussianMixture(covariance_type="diag").fit(backend.put(X))
    assert_allclose(model.covariances_[0] / X.var(axis=0) - 1, 1e-6, rtol=1e-4)


def test_fewer_distinct_rows_than_components(backend):
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5"):
        model = GaussianMixture(5, random_state=0).fit(backend.put(np.repeat([[1.0], [5], [9]], 20, axis=0)))
    assert model.n_iter_ <= 5


def test_a_mixture_built_from_its_attributes(rng):
    X, built = rng.normal(size=(50, 2)), GaussianMixture(2)
    fitted = GaussianMixture(2, random_state=0).fit(X)
    for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
        setattr(built, name, getattr(fitted, name))
    assert built.score(X) == fitted.score(X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        built.score(X[:, :1])
    with pytest.raises(ValueError, match="do not fit 2 'diag' components"):
        built.set_params(covariance_type="diag").score(X)


@pytest.mark.interpreted
def test_a_component_with_no_rows_restarts_and_finds_a_blob(backend, rng):
    X, truth = oracles.blobs(rng, [[0, 0], [10, 0]], 200)
    model = GaussianMixture(2, means_init=[[5, 0], [1e6, 0]], tol=1e-6, max_iter=300).fit(backend.put(X))
    assert oracles.same_partition(backend.get(model.predict(backend.put(X))), truth)


@pytest.mark.interpreted
def test_a_start_far_from_the_data_costs_no_digits(backend, rng):
    X = rng.normal(size=(99, 2))
    model = GaussianMixture(1, max_iter=1, reg_covar=0, means_init=[[1e12, -1e9]]).fit(backend.put(X))
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), rtol=1e-10)


@pytest.mark.interpreted
def test_a_row_far_from_every_component_has_finite_shares(backend, rng):
    model = GaussianMixture(2, random_state=0).fit(1e-100 * rng.normal(size=(50, 2)))
    assert backend.get(model.predict_proba(backend.put([[1e100, -1e100]]))).sum() == pytest.approx(1)


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_same_bits_for_any_thread_count(rng, kernels, kind):
    X, fits = oracles.mixture(rng, 20_000, 18), set()
    for threads in (1, 2, 5):
        with use_backend(kernels=kernels, threads=threads):
            model = GaussianMixture(4, covariance_type=kind, max_iter=3, random_state=0).fit(X)
        fits.add((model.covariances_.tobytes(), model.lower_bound_))
    assert len(fits) == 1


@every_type
def test_blocks_merge_to_the_whole(backend, rng, kind):
    X, fits = oracles.mixture(rng, 300, 3, np.float64) + 1000, []
    for cuts in ((), (1, 7, 200)):
        data = source_of(X, backend.put, cuts)
        model = MixtureModel(data, COVARIANCE_TYPES[kind], None)
        fits.extend(em(data, model, [[start_at(data, model, backend.put(X[:4]))]], 5, 0, lambda: None))
    assert_allclose(*(backend.get(fit.components.covariances) for fit in fits), rtol=1e-9)
    assert_allclose(*(fit.log_likelihoods for fit in fits), rtol=1e-12)


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_memory_does_not_grow_with_rows_times_components(rng, kernels):
    X = oracles.mixture(rng, 100_000, 2)
    with use_backend(kernels=kernels, threads=2):
        model = GaussianMixture(200, max_iter=1, means_init=X[:200])
        model.fit(X[:3000]).score(X[:3000])
        tracemalloc.start()
        model.fit(X).score(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < len(X) * 200


def test_a_model_from_any_device_loads_with_numpy_alone(backend, rng):
    X = oracles.mixture(rng, 200, 4)
    model = GaussianMixture(3, random_state=0).fit(backend.put(X))
    saved = pickle.dumps(model)
    assert not any(module in saved for module in (b"cupy._core", b"array_api_strict._", b"numba"))
    assert_array_equal(pickle.loads(saved).predict(X.astype(float)), backend.get(model.predict(backend.put(X))))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0), ("covariance_type", "round"), ("tol", -1), ("reg_covar", -1), ("reg_covar", "none"),
        ("max_iter", -1), ("n_init", 0), ("init_params", "best"), ("weights_init", [0.5, 0.6]),
        ("weights_init", [1.5, -0.5]), ("means_init", [[0, 0]]), ("means_init", [[0, 0], [np.nan, 0]]),
        ("means_init", "zeros"), ("precisions_init", [[[1, 2], [2, 1]]] * 2),
        ("precisions_init", [[[2, 1], [0, 2]]] * 2),
    ],
)  # fmt: skip
def test_a_bad_parameter_is_named(rng, name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        GaussianMixture(**{"n_components": 2, name: value}).fit(rng.normal(size=(9, 2)))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1.0]], "too few"),
        ([[0], [np.nan]], "NaN at row 1"),
        ([[0], [1e200]], "too large"),
        ([[0], [1e-200]], "too small"),
    ],
)
def test_bad_data(X, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture().fit(X)


def test_faithful_reaches_mclusts_likelihood(backend, public_data):
    answers = json.loads((public_data / "r-answers" / "faithful.json").read_text())
    X, expected = np.array(answers["X"]), next(fit for fit in answers["mclust_vvv"] if fit["k"] == 2)
    assert GaussianMixture(2, random_state=0).fit(backend.put(X)).score(X) * len(X) >= expected["loglik"] - 0.01
    model = GaussianMixture(2, tol=1e-12, reg_covar=0, random_state=0).fit(backend.put(X))
    assert model.score(X) * len(X) == pytest.approx(expected["converged"]["loglik"], rel=1e-9)
