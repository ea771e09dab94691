"""Trees have the same bits whether their routines are compiled or not, and small ones never import Numba."""

import numpy as np
import pytest

from gpuclust import AgglomerativeClustering, DivisiveClustering, use_backend
from gpuclust._primitives import host_routines
from gpuclust.cluster._hierarchy import distance_matrix, splits
from gpuclust.cluster._hierarchy.agnes import LINKAGES
from tests.support.plain_forms import METRICS, TABLES, in_metric, on_both_paths, withhold_kernel
from tests.support.processes import run_code

TREES = [*LINKAGES, "diana"]


def model_of(tree, **options):
    return DivisiveClustering(5, **options) if tree == "diana" else AgglomerativeClustering(5, linkage=tree, **options)


def assert_same_bits(model, X):
    plain, compiled = on_both_paths(model, X)
    assert plain.linkage_.tobytes() == compiled.linkage_.tobytes()
    assert plain.labels_.tobytes() == compiled.labels_.tobytes()


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("tree", TREES)
def test_both_forms_build_the_same_tree(rng, tree, table):
    for shape in [(2, 1), (3, 9), (60, 1), (330, 3), (320, 13), (70, 140)]:
        assert_same_bits(model_of(tree).set_params(n_clusters=2), TABLES[table](rng, shape))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("tree", ["average", "diana"])
def test_both_forms_agree_in_every_metric(rng, tree, metric):
    for shape in [(250, 4), (50, 19), (30, 300)]:
        assert_same_bits(model_of(tree, metric=metric, p=3), in_metric(TABLES["tenths"](rng, shape), metric, rng))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("tree", ["complete", "average", "weighted"])
def test_both_forms_merge_mutual_pairs_first_alike(rng, monkeypatch, tree, table):
    monkeypatch.setattr(distance_matrix, "_PAIRING_ROWS", 100)
    assert_same_bits(model_of(tree), TABLES[table](rng, (500, 5)))


@pytest.mark.parametrize("table", TABLES)
def test_both_forms_split_large_clusters_alike(rng, monkeypatch, table):
    monkeypatch.setattr(splits, "MATRIX_ROWS", 20)
    assert_same_bits(model_of("diana"), TABLES[table](rng, (200, 11)))


@pytest.mark.parametrize(
    ("tree", "kernel"),
    [
        ("average", host_routines.chain._follow_chain),
        ("ward", host_routines.centers._merge_all),
        ("centroid", host_routines.centroids._merge_some),
        ("diana", host_routines.splinters._split_each),
    ],
)
def test_a_job_starts_again_if_a_kernel_is_missing(rng, monkeypatch, tree, kernel):
    X = TABLES["tenths"](rng, (200, 4))
    expected, restarted = model_of(tree).fit(X).linkage_, withhold_kernel(monkeypatch, kernel)
    assert model_of(tree).fit(X).linkage_.tobytes() == expected.tobytes()
    assert restarted


def test_the_forecast_for_an_uneven_division_grows_with_its_time(monkeypatch):
    """Rows that split off one by one take cubic time, which the size of the data does not show beforehand."""
    forecasts = []
    monkeypatch.setattr(
        host_routines, "compiled_or_plain", lambda _, work, seconds, run: forecasts.append(seconds) or run(False)
    )
    with use_backend(kernels="portable"):
        DivisiveClustering(metric="manhattan").fit(np.arange(400.0)[:, None])
        even, forecasts[:] = sum(forecasts), []
        DivisiveClustering(metric="manhattan").fit(3.0 ** np.arange(400)[:, None])
    assert sum(forecasts) > 5 * even


@pytest.mark.slow
def test_small_trees_and_medoids_leave_numba_unimported(tmp_path):
    """The clock stands still, so that each job is judged alone and not by the time that the others have taken."""
    output = run_code(f"""
        import sys, time, numpy as np
        from gpuclust import HDBSCAN, AgglomerativeClustering, DivisiveClustering, KMedoids, load, save, sweep_k
        time.perf_counter, rng, path = lambda: 0.0, np.random.default_rng(0), {str(tmp_path / "model")!r}
        trees = [AgglomerativeClustering(4, linkage=linkage) for linkage in {list(LINKAGES)}] + [DivisiveClustering(4)]
        medoids = [KMedoids(4, method=method) for method in ("pam", "fasterpam", "clara")]
        for n_features in (30, 3):
            X = rng.normal(size=(2000, n_features)) + 4 * rng.normal(size=(4, n_features))[rng.integers(0, 4, 2000)]
            HDBSCAN().fit(X)
            for model in trees + medoids:
                save(model.fit(X), path)
                labels = load(path).cut(4) if model in trees else load(path).predict(X)
                assert (labels == model.labels_).all() and "numba" not in sys.modules, (model, n_features)
        for method in ("kmedoids", "agnes", "diana"):
            sweep_k(X[:500], range(1, 6), method=method, random_state=0)
        print("numba" in sys.modules)
    """)
    assert output.strip() == "False"
